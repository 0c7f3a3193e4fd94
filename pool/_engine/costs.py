"""What one worker's tasks have cost, also those that end before the worker has answered."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import cast

from .._platform.processes import Usage
from .._scheduling.records import Slot
from .._timing import NEVER
from .._transport import wire
from .call import Call

_COVERAGE = 0.8  # A report stands for a task's cost if it covers this much of its run time.


class Costs:
    def __init__(self, slot: Slot, concurrency: int, usage: Callable[[], Usage | None]) -> None:
        self.clock = 0.0  # The worker's CPU time when it last answered or reported.
        self._slot, self._has_one_lane, self._usage = slot, concurrency == 1, usage
        self._shared = self._inherited = 0
        self._resets_peak = False

    @property
    def needs_reports(self) -> bool:
        """Whether the cost of a running task can be known only by asking the worker."""
        return not self._has_one_lane or self._slot.node is not None

    def reported(
        self, task: Call | None, cpu: float, clock: float, body: bytes, now: float
    ) -> None:
        """Take a COST frame."""
        peak, self._shared, self._inherited, self._resets_peak = wire.MEMORY.unpack(body)
        self.clock = clock
        if task is not None and task.outcome is None:
            task.cpu, task.memory = None if cpu < 0 else cpu, None if peak < 0 else peak
            task.cost_known_at = now

    def worker_exited(self, unclaimed: Container[int], now: float) -> None:
        for task in cast("dict[int, Call]", self._slot.tasks).values():
            if task.id not in unclaimed and task.outcome is None:
                task.cpu, task.memory = self.so_far(task, now)
                task.cost_known_at = NEVER

    def so_far(self, task: Call, now: float) -> tuple[float | None, int | None]:
        """The CPU time and peak memory of a task that has not been answered."""
        started = task.started or now
        is_first = next(iter(self._slot.tasks.values()), None) is task
        if not (self._has_one_lane and is_first and (usage := self._usage())):
            is_covered = task.cost_known_at - started > _COVERAGE * (now - started)
            return (task.cpu, task.memory) if is_covered else (None, None)
        clock, peak, shared = usage
        cpu, memory = (task.cpu or 0.0) + max(clock - self.clock, 0.0), task.memory
        if peak and self._resets_peak and now - started >= wire.MEASURABLE:
            own = peak - (self._shared if shared is None else shared) - self._inherited
            memory = max(own, memory or 0)
        return cpu, memory
