"""Keeps the time for which the pool was not running out of its deadlines. No I/O.

While there is work, the pool looks at the time at least once a pulse. A longer gap means that its
process was paused or its event loop blocked. No worker is to blame for that time.
"""

from __future__ import annotations

from .._timing import Timing
from .records import Slot, Task


class Clock:
    def __init__(self, timing: Timing) -> None:
        self.awake = 0.0  # Seconds for which the pool has been seen to run.
        self._timing = timing
        self._seen = 0.0
        self._on_time = timing.pulse  # Seconds since the last pause.

    def advance(self, now: float, waiting: list[Slot | Task]) -> list[Slot | Task]:
        """Put off the deadlines in `waiting` by any pause since the last call. Returns those."""
        timing, seen, self._seen = self._timing, self._seen, now
        # Some time must count on a loop that is late again and again, or no deadline would come.
        counted = timing.pulse if self._on_time < timing.pulse else 0.0
        delayed = []
        for one in waiting:
            if (gap := now - max(seen, one.deadline_set)) > timing.late_after:
                one.deadline += gap - counted
                delayed.append(one)
        self._on_time = 0.0 if delayed else self._on_time + now - seen
        self.awake += now - seen if now - seen <= timing.late_after else timing.pulse
        return delayed
