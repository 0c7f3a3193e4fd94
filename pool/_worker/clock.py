"""The clock that times tasks. It stands still while the process is stopped or frozen.

While there are tasks, a thread wakes at short intervals. If it wakes far too late, the process
was paused, unless the thread spent that time waiting for the GIL.
"""

from __future__ import annotations

import resource
import sys
from _thread import allocate_lock
from time import monotonic, process_time, sleep

from .._timing import NEVER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sized

_STEP = 0.1
_LATE = 0.25
_IDLE_STEPS = 10  # With no task, after which the thread waits for the next.


def _time_seen_running() -> float:
    """Grows while another thread keeps this one from the GIL, but not in a pause."""
    if (this_thread := getattr(resource, "RUSAGE_THREAD", None)) is None:
        return process_time()
    # A thread that waits for the GIL wakes to ask for it after a little over each interval.
    return resource.getrusage(this_thread).ru_nvcsw * sys.getswitchinterval() * 1.1


class Clock:
    def __init__(self) -> None:
        # For each thread that is waiting for the pool, the time from which that does not count.
        self.waiting: dict[int, float] = {}
        self._paused = 0.0
        self._seen = 0.0
        self._late_at = -NEVER  # Stays so for as long as the thread rests.
        self._wake = allocate_lock()
        self._wake.acquire()

    def now(self) -> float:
        if (real := monotonic()) > self._late_at:
            self._catch_up()
            real = monotonic()
        return real - self._paused

    def _catch_up(self) -> None:
        if self._late_at == -NEVER:
            self._mark(monotonic())
            try:  # noqa: SIM105  # contextlib is slow to import.
                self._wake.release()
            except RuntimeError:
                pass  # Another thread has woken it.
        # Only the watching thread can tell what the gap was. Bounded, since a fork has none.
        for _ in range(200):
            if monotonic() <= self._late_at:
                return
            sleep(0.0005)

    def _mark(self, real: float) -> None:
        self._seen, self._late_at = real, real + _LATE

    def watch(self, jobs: Sized) -> None:
        """The body of the watching thread."""
        idle, running = _IDLE_STEPS, _time_seen_running()
        while True:
            if idle >= _IDLE_STEPS:
                self._wake.acquire()
                idle = 0
            else:
                sleep(_STEP)
            real, before, running = monotonic(), running, _time_seen_running()
            if (gap := real - self._seen - (running - before)) > _LATE:
                self._paused += gap
            self._mark(real)
            idle = 0 if jobs else idle + 1
            if idle >= _IDLE_STEPS:
                self._late_at = -NEVER
                if jobs:  # One began just now.
                    self._catch_up()


clock = Clock()
