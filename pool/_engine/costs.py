"""What one worker's tasks have cost, also those that end before the worker has answered."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import cast

from .._platform.processes import Usage, thread_cpu_time
from .._scheduling.records import Slot
from .._transport import wire
from .._values.timing import NEVER
from .call import Call

_COVERAGE = 0.8  # A report stands for a task's cost if it covers this much of its run time.


class Costs:
    def __init__(self, slot: Slot, concurrency: int, usage: Callable[[], Usage | None]) -> None:
        self.clock = 0.0  # The worker's CPU time when it last answered or reported.
        self.answered_at = 0.0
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
        fields = wire.COST_BODY.unpack(body)
        peak, self._shared, self._inherited, self._resets_peak = fields[:4]
        self.clock = clock
        if task is not None and task.outcome is None:
            task.cpu, task.memory = None if cpu < 0 else cpu, None if peak < 0 else peak
            task.cost_known_at, task.cost_thread = now, fields[4:]

    def worker_exited(self, unclaimed: Container[int], now: float) -> None:
        for task in cast("dict[int, Call]", self._slot.tasks).values():
            if task.id not in unclaimed and task.outcome is None:
                task.cpu, task.memory = self.so_far(task, now)
                task.cost_known_at = NEVER

    def so_far(self, task: Call, now: float) -> tuple[float | None, int | None]:
        """The CPU time and peak memory of a task that has not been answered."""
        started = task.started or now
        is_covered = task.cost_known_at - started > _COVERAGE * (now - started)
        cpu, memory = (task.cpu, task.memory) if is_covered else (None, None)
        if (usage := self._usage()) is None:
            return cpu, memory
        clock, peak, shared = usage
        is_alone = self._has_been_alone(task, max(started, task.cost_known_at))
        if task.cpu is not None:
            if is_alone:
                cpu = task.cpu + max(clock - self.clock, 0.0)
            elif (since := self._thread_time_since_report(task)) is not None:
                cpu = task.cpu + since
        can_see_peak = is_alone or (task.cost_known_at and not self._has_one_lane)
        if peak and can_see_peak and self._resets_peak and now - started >= wire.MEASURABLE:
            own = peak - (self._shared if shared is None else shared) - self._inherited
            memory = max(own, task.memory or 0)
        return cpu, memory

    def _has_been_alone(self, task: Call, since: float) -> bool:
        tasks = self._slot.tasks
        if self._has_one_lane:
            return next(iter(tasks.values())) is task  # The others wait behind it.
        return len(tasks) == 1 and self.answered_at <= since

    def _thread_time_since_report(self, task: Call) -> float | None:
        (thread, before), pid = task.cost_thread, self._slot.pid
        if not (thread and pid) or self._slot.node is not None:
            return None
        clock = thread_cpu_time(pid, thread)
        return None if clock is None else max(clock - before, 0.0)
