"""Decides how many items go in a chunk, and how many tasks a batch keeps in flight. No I/O."""

from __future__ import annotations

from .._values.timing import Timing
from .._worker.chunks import MAX_BYTES, TIME_SLICE

BUSY_TIME = 0.002  # How long a batch may read or pickle items before the event loop gets a turn.
# Fewer items are quicker as tasks of their own, which are handed to busy workers early.
MIN_ITEMS = 16
MAX_ITEMS = 1 << 14  # More would be no faster, and would stall the event loop for longer.
_FIRST_ITEMS = 1024  # The most in a chunk until it is known how long they take to pickle.
_TARGET_TIME = 0.6 * TIME_SLICE
_LEAST_TIME = 0.00025  # The last items are not spread over workers in chunks shorter than this.
_STREAK = 4  # Single items that must go well before chunks are tried.
_LARGE = 1.0  # Large items and results count as this slow, so that few are held in memory.
# With `concurrency`, items that take longer may be waiting for something, and should overlap.
_MAX_TIME_WITH_CONCURRENCY = 50e-6


class ChunkSizes:
    """It learns from this batch alone, because other calls may have had lighter items."""

    def __init__(self, workers: int, concurrency: int, timing: Timing) -> None:
        self._timing = timing
        self._concurrency = concurrency
        self.resize(workers)
        self._slowest = _TARGET_TIME if concurrency == 1 else _MAX_TIME_WITH_CONCURRENCY
        self._time = 0.0  # Of one item, or of one fixed chunk.
        self._finished = 0
        self._limit = 0  # The items that a chunk can be expected to get through, time aside.
        self._packable = _FIRST_ITEMS  # The items that can be expected to fit in a chunk.
        self._growth = 128
        self._streak = 0  # Small single items in a row that succeeded.

    def resize(self, workers: int) -> None:
        self.workers, self.lanes = workers, workers * self._concurrency

    def window(self) -> int:
        """How many single items, or fixed chunks, to keep in flight: more if they prove tiny."""
        if self._time >= self._timing.ahead_work:
            return self.lanes + 1
        depth = min(
            int(2 * self._timing.ahead_work / (self._time + 1e-6)), self._timing.ahead_tasks
        )
        return self.lanes + 1 + min(self.lanes * depth, self._finished)

    def size(self) -> int:
        """How many items to put in an automatic chunk now. 1 means a task for each."""
        if self._limit < MIN_ITEMS or self._time > self._slowest:
            return 1
        size = min(self._limit, int(_TARGET_TIME / (self._time + 1e-9)), self._packable)
        return size if size >= MIN_ITEMS else 1

    def share(self, remaining: int) -> int:
        """The most that one chunk should take of the remaining items, so that all end together."""
        least = max(int(_LEAST_TIME / (self._time + 1e-9)), MIN_ITEMS)
        return -(-remaining // max(min(remaining // least, self.workers), 1))

    def task_ended(self, duration: float, succeeded: bool, was_large: bool) -> None:
        self._finished += 1
        weight = 0.2 if self._finished > 5 else 1 / self._finished
        self._time += weight * ((_LARGE if was_large else duration) - self._time)
        self._streak = self._streak + 1 if succeeded and not was_large else 0
        if self._streak >= _STREAK:
            self._limit = max(self._limit, self._streak * self._growth)
        elif not self._streak:
            self._limit = 0

    def chunk_ended(self, duration: float, finished: int, was_whole: bool) -> None:
        self._finished += finished
        self._time = duration / max(finished, 1)
        if was_whole:
            self._limit = max(self._limit, finished * self._growth)
        else:
            self.only_fit(finished)

    def items_packed(self, count: int, size: int, duration: float) -> None:
        """Aim below `MAX_BYTES`, because items that pass it have been pickled in vain."""
        share = max(size / (0.75 * MAX_BYTES), duration / BUSY_TIME, 1e-9)
        self._packable = min(max(int(count / share), MIN_ITEMS), MAX_ITEMS)

    def only_fit(self, count: int) -> None:
        """A chunk had to end after this many items."""
        self._limit, self._growth, self._streak = count, 2, 0

    def items_are_large(self, count: int) -> None:
        """This many items were enough to fill a chunk."""
        self.only_fit(count)
        if count < MIN_ITEMS:
            self._time = _LARGE

    def start_over(self) -> None:
        """Items have turned slow, so go back to measuring them one by one."""
        self._limit = self._streak = 0
