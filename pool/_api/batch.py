"""`Pool.map` and `Pool.imap`: reads the source, and gives its results to the caller."""

from __future__ import annotations

import contextvars
import functools
import inspect
import itertools
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterator,
)
from time import monotonic
from typing import Any, Self, TypeVar

from .._engine import readers
from .._engine.call import Call, next_id
from .._loops import cancel_scopes
from .._loops.loop import Callback, Waiter, nothing, wake
from .._scripts.frozen import Frozen, may_reuse_items
from .._values.arguments import Timeout, whole
from .._worker.chunk_records import NUMBERS
from .._worker.chunks import MAX_BYTES
from .aliases import Items, Progress
from .base import PoolBase
from .batch_tasks import BatchTasks, Plan
from .chunk import Failure
from .chunk_sizes import BUSY_TIME
from .waiting_items import all_at_once

T = TypeVar("T")

# Sources whose items exist already, so that taking them costs neither time nor memory.
STORED = (list, tuple, range, set, frozenset, dict, deque, str, bytes, itertools.repeat)


_OUTSIDE = "Read an imap inside `async with pool.imap(...) as results:`"


class Batch:
    def __init__(
        self,
        pool: PoolBase,
        fn: Any,
        items: Items[Any],
        chunksize: int | None,
        timeout: Timeout,
        return_exceptions: bool,
        progress: Progress | None,
        *,
        lazy: bool,
        ordered: bool = True,
    ) -> None:
        if progress is not None and (
            not callable(progress) or inspect.iscoroutinefunction(progress)
        ):
            raise TypeError(f"progress must be a plain function of a count, not {progress!r}")
        self._pool = pool  # Keeps the pool alive, because a dropped pool closes.
        self._core = pool._core
        self._plan = Plan(
            self._core.prepare(Call(), fn, None, timeout),
            None if chunksize is None else whole("chunksize", chunksize, 1),
            ordered=ordered,
            return_exceptions=return_exceptions,
            is_lazy=lazy,
            saves_results=lazy or return_exceptions,
        )
        self._lazy = lazy
        self._progress = progress
        self._source: Iterator[Any] | None = None
        self._async_source: AsyncIterator[Any] | None = None
        if isinstance(items, AsyncIterable):
            self._async_source = aiter(items)
        else:
            self._source = iter(items)
        self._id = next_id()
        self._all_items = None if lazy else all_at_once(items)
        self._is_stored = type(items) in STORED
        self._copies_items = may_reuse_items(items)
        self._entered = self._exhausted = self._stopped = self._left = self._feeding = False
        self._cut_short = False
        self._taken: list[Any] = []  # Items from the source that `_tasks` does not have yet.
        self._taken_bytes = 0
        self._measures_items = False  # Many are taken at once, so their sizes matter.
        self._values: deque[Any] = deque()
        self._source_error: BaseException | None = None
        self._reader: Waiter | None = None
        self._feeder: Waiter | None = None
        self._pulling = False  # The feeder is inside the source, waiting for an item.
        self._cancel_feeder: Callback = nothing
        self._cancel_watch: Callback = nothing

    # Reading

    async def collect(self) -> list[Any]:
        async with self:
            results: list[Any] = []
            ready = self._tasks.ready
            while values := await self._next_values():
                results += values
                while ready and isinstance(more := ready[0], list):
                    results += more
                    ready.popleft()
            return results

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("An imap can be entered only once")
        driver = self._core.open()
        await cancel_scopes.raise_if_cancelled()
        self._driver, self._entered = driver, True
        context = contextvars.copy_context()
        self._tasks = BatchTasks(self._core, driver, self._plan, context, self._wake_reader)
        if not self._lazy:
            driver.hold_open(self._id)
        self._freeze = driver.packing.freezer().freeze
        if self._async_source is not None:
            # In a task of its own, or a source that waits would hold back finished results.
            feed = functools.partial(self._run_feeder, self._async_source)
            self._cancel_feeder = driver.loop.spawn(feed, contextvars.copy_context())
            self._cancel_watch = driver.loop.spawn(self._watch_for_close)
        elif self._all_items is not None:
            self._end_source(None)
            self._tasks.add(self._all_items)
        elif self._source is not None and self._lazy:
            try:
                self._feed(self._source)
            except BaseException:
                self._stop()
                raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._left = True
        unread = self._values or self._tasks.read < self._tasks.waiting.added
        self._cut_short = not self._stopped and bool(unread or not self._exhausted)
        self._stop()
        self._driver.release(self._id)
        # Wait for the source to end, so that the caller may close whatever the source reads from.
        try:
            if kind is None or issubclass(kind, Exception):
                await self._wait_for_feeder()
        finally:
            if self._feeding:  # The caller has been cancelled.
                grace = self._core.timing.source_grace
                cancel_timer = self._driver.loop.call_later(grace, self._cancel_feeder)
                with cancel_scopes.shield():
                    await self._wait_for_feeder()
                cancel_timer()

    async def _wait_for_feeder(self) -> None:
        while self._feeding:
            self._reader = self._driver.loop.waiter()
            await self._reader

    def __aiter__(self) -> Self:
        if self._left or not self._entered:
            raise RuntimeError(_OUTSIDE)
        return self

    async def __anext__(self) -> Any:
        while not self._values:
            if not self._entered:
                raise RuntimeError(_OUTSIDE)
            if (values := await self._next_values()) is None:
                # A reader in another task must not mistake this for the end of the results.
                raise RuntimeError(_OUTSIDE) if self._cut_short else StopAsyncIteration
            self._values.extend(values)
        return self._values.popleft()

    async def _next_values(self) -> list[Any] | None:
        """Results are taken only after the last wait, so a cancelled read loses nothing."""
        tasks = self._tasks
        while not self._stopped:
            if tasks.waiting.count:
                tasks.dispatch()  # Reading may have made room.
            has_more = self._source is not None and self._feed(self._source)
            if has_more:
                await self._driver.loop.checkpoint()
            elif tasks.failed_to_send:
                # Such failures wake this task on every turn, and anyio cancels no woken task.
                tasks.failed_to_send = False
                await cancel_scopes.raise_if_cancelled()
            if tasks.newly_finished and self._progress is not None:
                count, tasks.newly_finished = tasks.newly_finished, 0
                self._progress(count)
            if self._feeder is not None:
                wake(self._feeder)
            results = tasks.ready.popleft() if tasks.ready else None
            # `map` has no use for earlier results once anything has failed.
            if tasks.failure is not None and not self._lazy:
                results = tasks.failure
            if isinstance(results, Failure):
                self._stop()
                raise results.error
            has_ended = results is None and tasks.has_ended()
            if self._source_error is not None and (has_ended or not self._lazy):
                self._stop()
                raise self._source_error
            if results is not None:
                tasks.read += len(results)
                return results
            if has_ended:
                self._stop()
            elif not has_more:
                if self._reader is not None and not self._reader.done():
                    raise RuntimeError("Another task is already reading these results")
                self._reader = self._driver.loop.waiter()
                await self._reader
        return None

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            wake(reader)

    # Feeding

    def _room(self) -> int:
        if self._exhausted:
            return 0
        room, self._measures_items = self._tasks.room(), self._tasks.is_chunking()
        # A closed pool will refuse the item, but the source may turn out to have none left.
        return min(room, 1) if self._driver.closing and self._is_cut_off() else room

    def _feed(self, source: Iterator[Any]) -> bool:
        """Returns whether there may be more to feed at once, after the loop has had a turn."""
        if (room := self._room()) <= 0:
            return False
        taken, was_cut_off = self._taken, False
        try:
            if self._is_stored:
                taken += itertools.islice(source, room)
            else:
                until = monotonic() + BUSY_TIME
                for item in itertools.islice(source, room):
                    taken.append(item if type(item) in NUMBERS else self._copy(item))
                    if was_cut_off := monotonic() > until or self._taken_bytes > MAX_BYTES:
                        break
        except Exception as error:
            self._end_source(error)
        else:
            if len(taken) < room and not was_cut_off:
                self._end_source(None)
            else:
                self._hand_over()
        return was_cut_off

    def _copy(self, item: Any) -> Any:
        """Copy an item if the source may change it, and count its size."""
        if self._copies_items or self._measures_items:
            item = self._freeze(item)
        if type(item) is Frozen:
            self._taken_bytes += len(item.data) + sum(map(len, item.buffers))
        elif type(item) is str or type(item) is bytes:
            self._taken_bytes += len(item)
        elif type(item) is tuple and self._measures_items:
            self._taken_bytes += sum(len(part) for part in item if type(part) in (str, bytes))
        return item

    def _hand_over(self) -> None:
        """Pass on the items that have been taken, to be run."""
        items, size = self._taken, self._taken_bytes
        self._taken, self._taken_bytes = [], 0
        if not items or self._stopped:
            return
        if self._driver.closing and self._is_cut_off():
            self._end_source(self._tasks.closed_error())
            return
        if size > MAX_BYTES and self._plan.chunksize is None:
            self._tasks.sizes.items_are_large(len(items))
        self._tasks.add(items)

    async def _run_feeder(self, source: AsyncIterator[Any]) -> None:
        if self._exhausted:
            return
        readers.enter(self._id)
        self._feeding, cancelled = True, cancel_scopes.cancelled_class()
        try:
            try:
                await self._feed_from(source)
            finally:
                self._pulling = False
                self._hand_over()
                # It may be cancelled inside the generator or outside; either way that ends it.
                if isinstance(source, AsyncGenerator):
                    await source.aclose()
        except cancelled:
            self._end_source(RuntimeError("The source of the items was cancelled before its end"))
            raise
        except BaseException as error:
            self._end_source(error)
        finally:
            self._feeding = False
            self._end_source(None)

    async def _feed_from(self, source: AsyncIterator[Any]) -> None:
        loop = self._driver.loop
        room, until = self._room(), monotonic() + BUSY_TIME
        self._pulling = True
        async for item in source:
            self._pulling = False
            if not self._taken:
                loop.call_soon(self._hand_over)  # It runs as soon as the source waits.
            self._taken.append(item if type(item) in NUMBERS else self._copy(item))
            room -= 1
            if room <= 0 or self._taken_bytes > MAX_BYTES or monotonic() > until:
                self._hand_over()
                await loop.checkpoint()
                while not self._exhausted and (room := self._room()) <= 0:
                    self._feeder = loop.waiter()
                    await self._feeder
                until = monotonic() + BUSY_TIME
            if self._exhausted:
                return
            self._pulling = True

    async def _watch_for_close(self) -> None:
        """A source that is waiting would otherwise keep the reader waiting on a closed pool."""
        while not self._is_cut_off():
            if not self._lazy and self._driver.was_closed_inside(self._id):
                # The source has closed the pool, and would wait for itself.
                self._hand_over()
                self._driver.release(self._id)
                return
            await self._driver.changed()
        if not self._exhausted:
            self._end_source(self._tasks.closed_error())

    def _is_cut_off(self) -> bool:
        """A close lets a `map` finish, but not an `imap`, which may have no end."""
        return self._driver.closing and (self._lazy or self._driver.workers_are_ending)

    # Ending

    def _end_source(self, error: BaseException | None) -> None:
        """No more items will come. `imap` raises `error` after the results of the earlier ones."""
        self._hand_over()
        self._exhausted = True
        if self._source_error is None:
            self._source_error = error
        self._tasks.end_items()
        self._wake_reader()

    def _stop(self) -> None:
        self._stopped = self._exhausted = True
        self._cancel_watch()
        # Cancel only a source that is waiting, since on trio that also cuts its clean-up short.
        if self._pulling:
            self._pulling = False
            self._cancel_feeder()
        elif self._feeder is not None:
            wake(self._feeder)
        self._values.clear()
        self._tasks.stop()
        self._driver.cancel_calls(*self._tasks.running)
        self._wake_reader()
