"""The queue of a pool with `fair_by`. A tenant is one value of that label."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable
from heapq import heapify, heappop, heappush

from .._values.timing import NEVER
from .line import Line
from .queue import Priorities, Queue
from .records import Task

Key = tuple[int, str]  # A negated priority, and a tenant.

_next_turn = itertools.count(1).__next__


class FairLine(Line):
    """By priority, then by tenant in turn, then by age. The heap holds each tenant's next turn.

    A task remembers the turn on which it left. If it is taken back, its tenant has that turn again.
    """

    def __init__(self, tenant_of: Callable[[Task], str]) -> None:
        self.heap, self.pop = [], self._pop
        self._tenant_of = tenant_of
        self._lines: dict[Key, Line] = {}
        self._turns: dict[Key, int] = {}  # An entry of the heap with another turn is skipped.
        self._pushed = 0  # At least the number of entries in all the lines.

    def push(self, task: Task) -> None:
        key = -task.priority, self._tenant_of(task)
        if key not in self._lines:
            self._lines[key] = Line()
            self._give_turn(key, task.turn or _next_turn())
        elif 0 < task.turn < self._turns[key]:
            self._give_turn(key, task.turn)
        self._lines[key].push(task)
        self._pushed += 1

    def _give_turn(self, key: Key, turn: int) -> None:
        self._turns[key] = turn
        heappush(self.heap, (key[0], turn, key))

    def peek(self) -> Task | None:
        heap = self.heap
        while heap:
            _, turn, key = heap[0]
            if self._turns.get(key) == turn:
                if task := self._lines[key].peek():
                    return task
                del self._lines[key], self._turns[key]
            heappop(heap)
        return None

    def _pop(self) -> None:
        _, turn, key = heappop(self.heap)
        line = self._lines[key]
        heappop(line.heap)[2].turn = turn
        if line.peek():
            self._give_turn(key, _next_turn())
        else:
            del self._lines[key], self._turns[key]

    def peek_unblocking(self) -> Task | None:
        head = self.peek()
        if head is not None and head.may_hold_a_lane:
            for key, turn in sorted(self._turns.items(), key=lambda each: (each[0][0], each[1])):
                if (task := self._lines[key].peek_unblocking()) and not task.may_hold_a_lane:
                    heappush(self.heap, (-NEVER, turn, key))
                    return task
        return head

    def compact(self, waiting: int) -> None:
        if self._pushed > 2 * waiting + 32 or not waiting:
            for line in self._lines.values():
                line.compact(0)
            self._lines = {key: line for key, line in self._lines.items() if line.heap}
            self._turns = {key: self._turns[key] for key in self._lines}
            self.heap[:] = [(key[0], turn, key) for key, turn in self._turns.items()]
            heapify(self.heap)
            self._pushed = waiting

    def has_a_turn(self, task: Task) -> bool:
        """Whether the task's tenant has another of its priority in line."""
        line = self._lines.get((-task.priority, self._tenant_of(task)))
        return line is not None and line.peek() is not None


class Tally:
    """Each tenant's tasks, oldest first. Every step takes the same time for any number of them."""

    def __init__(self) -> None:
        self.most = 0  # That any tenant has.
        self._tasks: dict[str, OrderedDict[Task, None]] = {}
        self._tenants: dict[int, OrderedDict[str, None]] = {}  # By how many tasks they have.

    def count(self, tenant: str) -> int:
        return len(self._tasks.get(tenant, ()))

    def newest_of_the_busiest(self) -> Task:
        return next(reversed(self._tasks[next(iter(self._tenants[self.most]))]))

    def add(self, tenant: str, task: Task) -> None:
        if (tasks := self._tasks.get(tenant)) is None:
            tasks = self._tasks[tenant] = OrderedDict()
        tasks[task] = None
        if task.times_taken_back:
            tasks.move_to_end(task, last=False)
        self._move(tenant, len(tasks) - 1, len(tasks))

    def remove(self, tenant: str, task: Task) -> None:
        tasks = self._tasks[tenant]
        del tasks[task]
        if not tasks:
            del self._tasks[tenant]
        self._move(tenant, len(tasks) + 1, len(tasks))

    def _move(self, tenant: str, old: int, new: int) -> None:
        tenants = self._tenants
        if old:
            del tenants[old][tenant]
            if not tenants[old]:
                del tenants[old]
        if new:
            tenants.setdefault(new, OrderedDict())[tenant] = None
        if new > self.most or self.most not in tenants:
            self.most = new


class FairQueue(Queue):
    _line: FairLine

    def __init__(self, max_wait: float, label: str) -> None:
        self._label = label
        super().__init__(max_wait)
        self._all, self._refusable = Tally(), Tally()
        self._priorities_by_tenant: dict[str, Priorities] = {}

    def _tenant_of(self, task: Task) -> str:
        return task.labels.get(self._label, "")

    def new_line(self) -> Line:
        return FairLine(self._tenant_of)

    def add(self, task: Task) -> None:
        self._all.add(tenant := self._tenant_of(task), task)
        if not task.in_batch:
            self._refusable.add(tenant, task)
        if self._timed:
            self._priorities_by_tenant.setdefault(tenant, {})
        super().add(task)

    def remove(self, task: Task) -> None:
        super().remove(task)
        self._all.remove(tenant := self._tenant_of(task), task)
        if not task.in_batch:
            self._refusable.remove(tenant, task)
        if self._timed and not self._all.count(tenant):
            del self._priorities_by_tenant[tenant]

    def _priorities_beside(self, task: Task) -> Priorities:
        """Only a tenant's own tasks are sure to start before its next one."""
        return self._priorities_by_tenant.get(self._tenant_of(task), {})

    def to_refuse(self, new: Task) -> Task:
        tally = self._refusable
        has_the_most = tally.count(self._tenant_of(new)) + 1 >= tally.most
        return new if has_the_most else tally.newest_of_the_busiest()

    def is_owed_an_earlier_turn(self, new: Task) -> bool:
        """Whether another tenant may have been handed ahead on turns that come after this one's."""
        has_fewer = self._all.count(self._tenant_of(new)) + 1 < self._all.most
        return has_fewer and not self._line.has_a_turn(new)
