"""Puts deadlines off by the time for which the pool itself was not running.

While there is work, the pool looks at the time at every periodic check. A longer gap means that
its process was paused or its event loop blocked. No worker is to blame for that time.
"""

from __future__ import annotations

from .._values.timing import Timing
from .records import Slot, Task


class Clock:
    def __init__(self, timing: Timing) -> None:
        self.awake = 0.0  # Seconds for which the pool has been seen to run.
        self._timing = timing
        self._seen = 0.0
        self._on_time = timing.check_interval  # Seconds since the last pause.

    def advance(self, now: float, waiting: list[Slot | Task]) -> list[Slot | Task]:
        """Put off the deadlines in `waiting` by any pause since the last call. Returns those."""
        timing, seen, self._seen = self._timing, self._seen, now
        # Some time must count on a loop that is late again and again, or no deadline would come.
        counted = timing.check_interval if self._on_time < timing.check_interval else 0.0
        delayed = []
        for one in waiting:
            if (gap := now - max(seen, one.deadline_set_at)) > timing.late_after:
                one.deadline += gap - counted
                delayed.append(one)
        self._on_time = 0.0 if delayed else self._on_time + now - seen
        self.awake += now - seen if now - seen <= timing.late_after else timing.check_interval
        return delayed
