"""The clock that times tasks. It stands still while the process is stopped or frozen.

While there are tasks, a thread wakes at short intervals. If it wakes far too late, the process
was paused, unless the thread spent that time waiting for the GIL.
"""

from __future__ import annotations

import resource
import sys
from _thread import allocate_lock
from time import monotonic, process_time, sleep

from .._transport.wire import OFF_CLOCK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sized

    from .._in_worker import RunningTask

# Pickling a result can run the task's code, so it gets the task's timeout plus this, for imports.
PACKING_GRACE = 1.0
_STEP = 0.1
_LATE = 0.25  # A longer gap between two steps is a pause.
_IDLE_STEPS = 10  # After this many steps with no task, the thread rests until the next task.
_RESTING = float("-inf")


def _time_seen_running() -> float:
    """Grows while another thread keeps this one from the GIL, but not in a pause."""
    if (this_thread := getattr(resource, "RUSAGE_THREAD", None)) is None:
        return process_time()
    # A thread that waits for the GIL wakes to ask for it after a little over each interval.
    interval = clock.usual_switch_interval or sys.getswitchinterval()
    return resource.getrusage(this_thread).ru_nvcsw * interval * 1.1


class Clock:
    def __init__(self) -> None:
        # For each thread that waits for the pool, the time after which its wait is not run time.
        self.waiting: dict[int, float] = {}
        self.usual_switch_interval = 0.0  # Set while a profile has shortened the real one.
        self.sleep: Callable[[float], None] = sleep  # The watching thread's. A profile replaces it.
        self._paused = 0.0
        self._seen = 0.0
        self._late_at = _RESTING  # When the watching thread will be overdue.
        self._wake = allocate_lock()
        self._wake.acquire()

    def now(self) -> float:
        if (real := monotonic()) > self._late_at:
            self._wait_for_watcher()
            real = monotonic()
        return real - self._paused

    def run_time(self, task: RunningTask) -> float:
        now, since = self.now(), task.since
        now = min(now, self.waiting.get(task.thread, now))
        return OFF_CLOCK if since is None else max(now - since, 0.0)

    def _wait_for_watcher(self) -> None:
        if self._late_at == _RESTING:
            self._mark(monotonic())
            try:  # noqa: SIM105  # contextlib is slow to import.
                self._wake.release()
            except RuntimeError:
                pass  # Another thread has woken it.
        # Only that thread can tell if the gap was a pause. A forked child has none, so give up.
        for _ in range(200):
            if monotonic() <= self._late_at:
                return
            sleep(0.0005)

    def _mark(self, real: float) -> None:
        self._seen, self._late_at = real, real + _LATE

    def watch(self, tasks: Sized) -> None:
        """The body of the watching thread."""
        idle, running = _IDLE_STEPS, _time_seen_running()
        while True:
            if idle >= _IDLE_STEPS:
                self._wake.acquire()
                idle = 0
            else:
                self.sleep(_STEP)
            real, before, running = monotonic(), running, _time_seen_running()
            if (gap := real - self._seen - (running - before)) > _LATE:
                self._paused += gap
            self._mark(real)
            idle = 0 if tasks else idle + 1
            if idle >= _IDLE_STEPS:
                self._late_at = _RESTING
                if tasks:  # A task began just now.
                    self._wait_for_watcher()


clock = Clock()
