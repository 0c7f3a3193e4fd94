"""The tasks that wait to start, and how long they are expected to take."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import islice

from .._values.timing import NEVER
from .line import Line
from .records import Slot, Task
from .states import AHEAD, State

_MAX_ESTIMATES = 4096

Priorities = dict[str, list[int]]  # Of waiting tasks, by estimate key, each sorted.


class Estimates(dict[str, float]):
    """Recent run time by `Task.estimate_key`."""

    def observe(self, name: str, duration: float) -> None:
        if (old := self.get(name)) is not None:
            duration = old + 0.2 * (duration - old)
        elif len(self) >= _MAX_ESTIMATES:
            del self[next(iter(self))]
        self[name] = duration


class Queue:
    """A task is counted from `add` to `remove`, also while it is with a worker, handed ahead.

    It is in line from `push` to `pop`.
    """

    def __init__(self, max_wait: float) -> None:
        self._line = line = self.new_line()
        self.line, self.push, self.pop = line.heap, line.push, line.pop
        self.peek, self.peek_unblocking = line.peek, line.peek_unblocking
        self.count = 0
        self.limited = 0  # Those that are subject to the limits.
        self._max_wait = max_wait
        self._timed = max_wait < NEVER
        self._by_age: OrderedDict[Task, None] = OrderedDict()
        self._readmitted: list[Task] = []  # Also by age. They are few, and older than most.
        self._priorities: Priorities = {}

    def new_line(self) -> Line:
        return Line()

    def _priorities_beside(self, task: Task) -> Priorities:
        """Those of the waiting tasks that count towards this task's wait."""
        return self._priorities

    def to_refuse(self, new: Task) -> Task:
        """The task to refuse when `new` finds the queue full."""
        return new

    def add(self, task: Task) -> None:
        self.count += 1
        if not task.in_batch:
            self.limited += 1
        if self._timed:
            insort(self._priorities_beside(task).setdefault(task.estimate_key, []), task.priority)
            if not task.in_batch:
                self._by_age[task] = None

    def remove(self, task: Task) -> None:
        self.count -= 1
        if not task.in_batch:
            self.limited -= 1
        if self._timed:
            by_key = self._priorities_beside(task)
            priorities = by_key[task.estimate_key]
            del priorities[bisect_right(priorities, task.priority) - 1]
            if not priorities:
                del by_key[task.estimate_key]
            self._forget_age(task)

    def _forget_age(self, task: Task) -> None:
        self._by_age.pop(task, None)
        if task.times_taken_back and task in self._readmitted:
            self._readmitted.remove(task)

    def readmit(self, task: Task) -> None:
        """For a task that was counted as started, but that its worker never claimed."""
        self.add(task)
        if task in self._by_age:
            del self._by_age[task]
            insort(self._readmitted, task, key=self.expiry)

    def compact(self) -> None:
        self._line.compact(self.count)

    def expiry(self, task: Task) -> float:
        return NEVER if task.in_batch else task.submitted + self._max_wait

    def expired(self, now: float) -> Iterator[Task]:
        """Yield each task whose wait is over, once."""
        while (task := self._oldest()) and self.expiry(task) <= now:
            self._forget_age(task)
            yield task

    def next_expiry(self) -> float:
        return self.expiry(task) if (task := self._oldest()) else NEVER

    def _oldest(self) -> Task | None:
        return min([*islice(self._by_age, 1), *self._readmitted[:1]], key=self.expiry, default=None)

    def wait_beyond_limit(
        self, task: Task, slots: Iterable[Slot], lanes: int, estimates: Estimates, now: float
    ) -> float | None:
        """The projected wait, if every lane is expected to stay busy for the whole limit.

        No task can fill more than one lane, however long it is, so each counts for at most the
        limit. A task of a name never measured counts for nothing.
        """
        limit = self._max_wait
        work = filled = 0.0
        for name, priorities in self._priorities_beside(task).items():
            count = len(priorities) - bisect_left(priorities, task.priority)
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
                left = max(estimates.get(other.estimate_key, 0.0) - (now - other.started), 0)
                work += left
                filled += min(left / limit, 1)
            if filled < 0:
                return None
        return work / capacity if capacity else None
