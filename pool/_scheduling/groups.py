"""Keeps the waiting items of each `batched` function, so that they can start together.

An item is a task like any other while it waits. When one reaches a free lane, it takes others of
its function along. The worker runs one task for them all: their group.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from .._values.timing import NEVER
from .line import Line
from .queue import Queue
from .records import Grouping, Outbox, Task
from .states import QUEUED


class _Items:
    """Those of one function."""

    def __init__(self, grouping: Grouping, line: Line) -> None:
        self.grouping, self.line = grouping, line
        self.count = 0
        # Oldest first. They wait for more items, and are not yet in the queue's own line.
        self.held: deque[Task] = deque()

    def held_until(self) -> float:
        held = self.held
        while held and held[0].phase is not QUEUED:
            held.popleft()
        return held[0].submitted + self.grouping.max_wait if held else NEVER


class Groups:
    def __init__(self, queue: Queue, outbox: Outbox) -> None:
        self._queue, self._outbox = queue, outbox
        self._waiting: dict[Grouping | None, _Items] = {}
        self.running: dict[Task, Task] = {}  # The group of each `GROUPED` item.

    def add(self, item: Task, grouping: Grouping) -> None:
        if (items := self._waiting.get(grouping)) is None:
            items = self._waiting[grouping] = _Items(grouping, self._queue.new_line())
        items.count += 1
        items.line.push(item)
        items.held.append(item)
        if not grouping.max_wait or len(items.held) >= grouping.max_size or item.times_taken_back:
            self._release(items)
        else:
            self._outbox.wake(min(items.held_until(), self._queue.expiry(item)))

    def remove(self, item: Task) -> None:
        """The item is no longer `QUEUED`."""
        items = self._waiting[item.grouping]
        items.count -= 1
        items.line.compact(items.count)
        items.held_until()  # Drops those that have left.
        if not items.count:
            del self._waiting[item.grouping]

    def take(self, first: Task) -> Iterator[Task]:
        """Yield `first`, and then take the other waiting items of its function, in order."""
        line, seen = self._waiting[first.grouping].line, {first}
        yield first
        while item := line.peek():
            line.pop()
            if item not in seen:
                seen.add(item)
                yield item

    def release(self, now: float = NEVER) -> None:
        """Put the items whose `max_wait` is over in the queue's line; by default, all."""
        for items in self._waiting.values():
            if (until := items.held_until()) <= now:
                self._release(items)
            else:
                self._outbox.wake(until)

    def _release(self, items: _Items) -> None:
        for item in items.held:
            if item.phase is QUEUED:
                self._queue.push(item)
        items.held.clear()


def submissions(tasks: Iterable[Task]) -> list[Task]:
    """The tasks, with each group replaced by its items."""
    return [each for task in tasks for each in task.members or (task,)]


def unfinished_members(group: Task) -> list[Task]:
    return [item for item in group.members if item.outcome is None]
