"""The order in which waiting tasks start."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from heapq import heapify, heappop, heappush
from typing import Any

from .._values.timing import NEVER
from .records import Task
from .states import QUEUED


class Line:
    """By priority, then by age.

    A task that leaves the line early only changes its phase, and is skipped, so that cancelling
    costs the same at any depth.
    """

    def __init__(self) -> None:
        self.heap: list[tuple[float, int, Any]] = []  # If it is empty, so is the line.
        # Removes the task that `peek` returned.
        self.pop: Callable[[], object] = partial(heappop, self.heap)

    def push(self, task: Task) -> None:
        task.phase = QUEUED
        # A task that `peek_unblocking` moved to the head may be waiting for this one's batch. It
        # still has its own entry further back.
        while task.place and self.heap and self.heap[0][0] == -NEVER:
            heappop(self.heap)
        heappush(self.heap, (-task.priority, task.place or task.id, task))

    def peek(self) -> Task | None:
        heap = self.heap
        while heap:
            task: Task = heap[0][2]
            if task.phase is QUEUED:
                return task
            heappop(heap)
        return None

    def peek_unblocking(self) -> Task | None:
        """As `peek`, but a task that cannot come to hold a lane is first moved to the head."""
        head = self.peek()
        if head is not None and head.may_hold_a_lane:
            others = (e for e in self.heap if e[2].phase is QUEUED and not e[2].may_hold_a_lane)
            if entry := min(others, default=None):
                heappush(self.heap, (-NEVER, entry[1], head := entry[2]))
        return head

    def compact(self, waiting: int) -> None:
        """Drop the tasks that have left, if they far outnumber those that are `waiting`."""
        if len(self.heap) > 2 * waiting + 32 or not waiting:
            self.heap[:] = [entry for entry in self.heap if entry[2].phase is QUEUED]
            heapify(self.heap)
