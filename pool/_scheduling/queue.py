"""The tasks that wait to start, and how long they are expected to take."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import islice

from .._timing import NEVER
from .records import Slot, Task
from .states import AHEAD, QUEUED, State

_MAX_ESTIMATES = 4096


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

    It is in line from `push` to `pop`. One that leaves the line early only changes its phase,
    and is skipped, so that cancelling costs the same at any depth.
    """

    def __init__(self, max_wait: float) -> None:
        self.line: list[tuple[float, int, Task]] = []
        self.pop = partial(heappop, self.line)  # Removes the task that `peek` returned.
        self.count = 0
        self.limited = 0  # Those that are subject to the limits.
        self._max_wait = max_wait
        self._timed = max_wait < NEVER
        self._by_age: OrderedDict[Task, None] = OrderedDict()
        self._readmitted: list[Task] = []  # Also by age. They are few, and older than most.
        self._priorities: dict[str, list[int]] = {}  # By estimate key, each sorted.

    def add(self, task: Task) -> None:
        self.count += 1
        if not task.in_batch:
            self.limited += 1
        if self._timed:
            insort(self._priorities.setdefault(task.estimate_key, []), task.priority)
            if not task.in_batch:
                self._by_age[task] = None

    def remove(self, task: Task) -> None:
        self.count -= 1
        if not task.in_batch:
            self.limited -= 1
        if self._timed:
            priorities = self._priorities[task.estimate_key]
            del priorities[bisect_right(priorities, task.priority) - 1]
            if not priorities:
                del self._priorities[task.estimate_key]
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

    def push(self, task: Task) -> None:
        task.phase = QUEUED
        heappush(self.line, (-task.priority, task.place or task.id, task))

    def peek(self) -> Task | None:
        line = self.line
        while line:
            task = line[0][2]
            if task.phase is QUEUED:
                return task
            heappop(line)
        return None

    def peek_unblocking(self) -> Task | None:
        """As `peek`, but a task that cannot come to hold a lane is first moved to the head."""
        head = self.peek()
        if head is not None and head.may_hold_a_lane:
            others = (e for e in self.line if e[2].phase is QUEUED and not e[2].may_hold_a_lane)
            if entry := min(others, default=None):
                heappush(self.line, (-NEVER, entry[1], entry[2]))
                return entry[2]
        return head

    def compact(self) -> None:
        if len(self.line) > 2 * self.count + 32 or not self.count:
            self.line[:] = [entry for entry in self.line if entry[2].phase is QUEUED]
            heapify(self.line)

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
        for name, priorities in self._priorities.items():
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
