"""The tasks that wait to start, and how long they are expected to take."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush

from ._records import AHEAD, QUEUED, Slot, State, Task
from ._wire import NEVER

_MAX_ESTIMATES = 4096


class Estimates(dict[str, float]):
    """Recent run time by task name."""

    def observe(self, name: str, duration: float) -> None:
        if (old := self.get(name)) is not None:
            duration = old + 0.2 * (duration - old)
        elif len(self) >= _MAX_ESTIMATES:
            del self[next(iter(self))]
        self[name] = duration


class Queue:
    """A task is counted from `add` to `remove`, also while it is with a worker, handed ahead.

    It is in line from `push` to `pop`. One that leaves the line early only changes its phase,
    and is skipped, so that cancelling costs the same at any depth.
    """

    def __init__(self, max_wait: float) -> None:
        self.line: list[tuple[int, int, Task]] = []
        self.pop = partial(heappop, self.line)  # Takes what `peek` gave.
        self.count = 0
        self.limited = 0  # Those that are subject to the limits.
        self._max_wait = max_wait
        self._timed = max_wait < NEVER
        self._by_age: OrderedDict[Task, None] = OrderedDict()
        self._kinds: Counter[tuple[int, str]] = Counter()

    def add(self, task: Task) -> None:
        self.count += 1
        if not task.exempt:
            self.limited += 1
        if self._timed:
            self._kinds[task.priority, task.work] += 1
            if not task.exempt:
                self._by_age[task] = None

    def remove(self, task: Task) -> None:
        self.count -= 1
        if not task.exempt:
            self.limited -= 1
        if self._timed:
            kind = task.priority, task.work
            self._kinds[kind] -= 1
            if not self._kinds[kind]:
                del self._kinds[kind]
            self._by_age.pop(task, None)

    def readmit(self, task: Task) -> None:
        """For a task that was counted as started, but that its worker never claimed."""
        self.add(task)
        if task in self._by_age:
            self._by_age = OrderedDict.fromkeys(sorted(self._by_age, key=lambda t: t.submitted))

    def push(self, task: Task) -> None:
        task.phase = QUEUED
        heappush(self.line, (-task.priority, task.id, task))

    def peek(self) -> Task | None:
        line = self.line
        while line:
            task = line[0][2]
            if task.phase is QUEUED:
                return task
            heappop(line)
        return None

    def compact(self) -> None:
        if len(self.line) > 2 * self.count + 32 or not self.count:
            self.line[:] = [entry for entry in self.line if entry[2].phase is QUEUED]
            heapify(self.line)

    def expiry(self, task: Task) -> float:
        return NEVER if task.exempt else task.submitted + self._max_wait

    def expired(self, now: float) -> Iterator[Task]:
        """Yield each task whose wait is over, once."""
        while self.next_expiry() <= now:
            yield self._by_age.popitem(last=False)[0]

    def next_expiry(self) -> float:
        return self.expiry(next(iter(self._by_age))) if self._by_age else NEVER

    def hopeless_wait(
        self, task: Task, slots: Iterable[Slot], lanes: int, estimates: Estimates, now: float
    ) -> float | None:
        """The projected wait, if every lane is expected to stay busy for the whole limit.

        No task can fill more than one lane, however long it is, so each counts for at most the
        limit. A task of a name never measured counts for nothing.
        """
        limit = self._max_wait
        work = filled = 0.0
        for (priority, name), count in self._kinds.items():
            if priority >= task.priority:
                estimate = estimates.get(name, 0.0)
                work += count * estimate
                filled += count * min(estimate / limit, 1)
        capacity = 0
        for slot in slots:
            if slot.state is State.DEAD:
                continue
            capacity += lanes
            filled -= lanes
            for other in slot.tasks.values():
                if other.phase is AHEAD or other.started is None:
                    break
                left = max(estimates.get(other.work, 0.0) - (now - other.started), 0)
                work += left
                filled += min(left / limit, 1)
            if filled < 0:
                return None
        return work / capacity if capacity else None
