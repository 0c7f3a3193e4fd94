"""Measures the CPU time and memory of tasks, in a worker that runs one at a time.

Reading a CPU clock takes longer than a tiny task does. Such a task has had no time to sleep, so it
is charged the time that passed instead.
"""

from __future__ import annotations

from _thread import allocate_lock
from time import monotonic, process_time

from .._transport import wire
from .memory import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._in_worker import RunningTask
    from .channel import Channel

TINY = 0.0001
READ_EVERY = 0.0005  # The most that tiny tasks, and the work between them, can add to the next.
MAY_ALLOCATE = 0.001  # Less CPU time than this cannot raise the peak by much.


class Meter:
    def __init__(self, channel: Channel) -> None:
        self.clock = 0.0  # The process's CPU time, as last read, and then advanced by tiny tasks.
        self._channel = channel
        self._read_due = 0.0
        self._began = 0.0
        self._running: RunningTask | None = None
        self._reporting = allocate_lock()  # So that no report is begun after its task's last.

    def open(self) -> None:
        """Call once the worker is ready for tasks."""
        memory.open()
        self.clock = process_time()
        self._channel.write(self._frame(0, None, None, self.clock))

    def start(self, task: RunningTask) -> None:
        if (now := monotonic()) > self._read_due:
            before, self.clock = self.clock, process_time()
            self._read_due = now + READ_EVERY
            # Threads that an earlier task left behind have been at work.
            if was_busy := self.clock - before > MAY_ALLOCATE:
                self._channel.write(self._frame(0, None, None, self.clock))
            if was_busy or memory.is_stale:
                memory.reset()
        self._began, self._running = now, task

    def stop(self, task: RunningTask, now: float) -> tuple[float, bytes]:
        """Returns the task's CPU time, and a COST frame to go with its answer or no bytes."""
        if self._running is None:  # Its first answer could not be sent.
            return wire.UNKNOWN, b""
        self._running = None
        if (elapsed := now - self._began) < TINY:
            self.clock += elapsed
            return elapsed, b""
        with self._reporting:
            before, self.clock = self.clock, process_time()
        self._read_due = 0.0  # So that the next task is not charged for the wait in between.
        cpu = max(self.clock - before, 0.0)
        memory.is_stale |= cpu > MAY_ALLOCATE
        if elapsed < wire.MEASURABLE:
            return cpu, b""
        memory.is_stale = True
        return cpu, self._frame(task.id, cpu, memory.peak(), self.clock)

    def report(self, task: RunningTask) -> None:
        """From the helper thread, tell the pool what the task has cost so far."""
        with self._reporting:
            before, clock = self.clock, process_time()
            if self._running is task:
                peak = memory.peak() if monotonic() - self._began >= wire.MEASURABLE else None
                self._channel.write(self._frame(task.id, max(clock - before, 0.0), peak, clock))

    def watch_loop(self, loop: Any) -> None:
        """The event loop runs in the task's own time, so there is nothing to add."""

    def _frame(
        self,
        task_id: int,
        cpu: float | None,
        peak: int | None,
        clock: float,
        thread: tuple[int, float] = (0, 0.0),
    ) -> bytes:
        body = wire.COST_BODY.pack(
            wire.UNKNOWN if peak is None else peak,
            memory.shared,
            memory.still_inherited,
            memory.can_reset,
            *thread,
        )
        cpu = wire.UNKNOWN if cpu is None else cpu
        return wire.frame(wire.COST, task_id, body, cpu_time=cpu, credit=clock)
