"""Sends the progress that tasks report: at a limited rate, and always the latest value."""

from __future__ import annotations

from _thread import RLock
from time import monotonic, sleep

from .._in_worker import process
from .._transport import wire
from .._transport.codec import dumps
from .control import WRITE_TIME, start_helper_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .._in_worker import RunningTask
    from .channel import Channel
    from .control import Control

# Nine reports fit in a second, which leaves room for the one that is sent when the task ends.
INTERVAL = 0.115


class ProgressSender:
    def __init__(self, channel: Channel, control: Control) -> None:
        self._channel, self._control = channel, control
        self._lock = RLock()  # So that no value can overtake a newer one.
        self._has_thread = False

    def send(self, task: RunningTask, is_last: bool = False) -> None:
        """Send the task's progress if it has changed, and either is due or is the last."""
        if process.is_worker:  # A process that a task forks must not write to the pool.
            self._control.wait_for_pool(lambda: self._send(task, is_last), WRITE_TIME)

    def _send(self, task: RunningTask, is_last: bool) -> None:
        with self._lock:
            progress = task.progress
            if is_last or monotonic() >= task.progress_due:
                if progress != task.sent_progress:
                    task.sent_progress = progress
                    self._channel.send(wire.PROGRESS, task.id, dumps(progress, 5))
                task.progress_due = monotonic() + INTERVAL
            if not self._has_thread:
                self._has_thread = True
                start_helper_thread(self._send_held_back)

    def _send_held_back(self) -> None:
        """A task may report nothing more for a long time after a value that was not yet due."""
        while True:
            sleep(INTERVAL / 2)
            with self._lock:
                tasks = [task for task in list(self._control.tasks.values()) if task.progress]
                if not tasks:
                    self._has_thread = False
                    return
                for task in tasks:
                    if task.progress != task.sent_progress:
                        self._send(task, is_last=False)
