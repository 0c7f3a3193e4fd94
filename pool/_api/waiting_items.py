"""The items of a batch that are not with a worker, earliest first."""

from __future__ import annotations

import heapq
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

_MAX_COPIED = 250_000  # Copying a longer list would stall the event loop.


@dataclass(order=True, slots=True)
class _Run:
    """Items in a row. `items[offset]` is at position `start` in the batch."""

    start: int
    items: Any = field(compare=False)  # A list, a tuple or a range.
    offset: int = 0


class WaitingItems:
    """Chunks give items back, so those that wait form several runs. Only the first is read."""

    def __init__(self) -> None:
        self.count = 0
        self.added = 0  # All that the source has given.
        self._runs: list[_Run] = []  # A heap.
        self._last_run: _Run | None = None

    def add(self, items: Sequence[Any]) -> None:
        """The caller gives up a list that it adds. Anything else must be all of the items."""
        run = self._last_run
        if run is None:
            self._last_run = self.put_back(self.added, items)
        else:
            if run.offset > len(run.items) // 2:
                del run.items[: run.offset]
                run.offset = 0
            run.items += items
            self.count += len(items)
        self.added += len(items)

    def put_back(self, start: int, items: Sequence[Any]) -> _Run:
        heapq.heappush(self._runs, run := _Run(start, items))
        self.count += len(items)
        return run

    def first_run(self) -> tuple[int, int]:
        """Its position in the batch, and its length."""
        run = self._runs[0]
        return run.start, len(run.items) - run.offset

    def peek(self, count: int) -> Sequence[Any]:
        run = self._runs[0]
        items: Sequence[Any] = run.items[run.offset : run.offset + count]
        return items

    def take(self, count: int) -> Sequence[Any]:
        run, items = self._runs[0], self.peek(count)
        if type(run.items) is list:  # So that a large item is freed when its task ends.
            run.items[run.offset : run.offset + count] = [None] * count
        self.remove(count)
        return items

    def remove(self, count: int) -> None:
        run = self._runs[0]
        run.start += count
        run.offset += count
        self.count -= count
        if run.offset == len(run.items):
            heapq.heappop(self._runs)
            if run is self._last_run:
                self._last_run = None

    def clear(self) -> None:
        self._runs.clear()
        self.count, self._last_run = 0, None


def all_at_once(items: object) -> Sequence[Any] | None:
    """The items in a form that cannot change, if there are some and that is quick to get."""
    if type(items) is list and len(items) <= _MAX_COPIED:
        items = tuple(items)
    if type(items) is tuple or (type(items) is range and not items[sys.maxsize :]):
        return items or None
    return None
