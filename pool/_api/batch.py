"""`map` and `imap`: feeds items to the scheduler as ordinary tasks, a window at a time."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
)
from itertools import islice
from time import monotonic
from typing import Any, Self, TypeVar

import anyio
import anyio.lowlevel

from .._arguments import Timeout, whole
from .._engine import readers
from .._engine.call import Call, next_id
from .._errors import PoolClosedError
from .._loops.loop import Callback, Waiter, nothing, wake
from .._scheduling import messages
from .._scheduling.records import SMALL
from .._scripts.frozen import may_reuse_items
from .._transport import wire
from .base import PoolBase

T = TypeVar("T")
Items = Iterable[T] | AsyncIterable[T]
Progress = Callable[[int], object]

# How many windows of finished chunks may wait for a slow chunk, or for the reader.
_UNREAD_WINDOWS = 4
# How long a slow iterator is read before the event loop gets a turn.
_FEED_TIME = 0.002
# How long a source may take to clean up, once the reader that waits for it has been cancelled.
_CLEANUP_GRACE = 1.0

_OUTSIDE = "Read an imap inside `async with pool.imap(...) as results:`"


def chunk_work(name: str, chunksize: int) -> str:
    """Chunks have a run-time estimate of their own, apart from single calls of the function."""
    return name if chunksize == 1 else f"{name} x{chunksize}"


class _Chunk(Call):
    __slots__ = ("batch", "size")
    batch: Batch
    size: int

    def deliver(self) -> None:
        self.batch._finished(self)

    def results(self) -> list[Any]:
        if self.outcome != "ok":
            return [self.value] * self.size
        if self.kind != wire.CHUNK:
            return [self.value]
        values: list[Any] = self.value[0]
        for index, report in self.value[1].items():
            values[index] = report.rebuild()
        return values


class Batch:
    """The window is kept just wide enough to fill the workers, so `run` callers wait little."""

    def __init__(
        self,
        pool: PoolBase,
        fn: Any,
        items: Items[Any],
        chunksize: int,
        timeout: Timeout,
        return_exceptions: bool,
        progress: Progress | None,
        ordered: bool = True,
    ) -> None:
        if progress is not None and (
            not callable(progress) or inspect.iscoroutinefunction(progress)
        ):
            raise TypeError(f"progress must be a plain function of a count, not {progress!r}")
        self._pool = pool  # Keeps the pool alive, because a dropped pool closes.
        self._core = pool._core
        self._model = self._core.prepare(Call(), fn, None, timeout)
        self._chunksize = whole("chunksize", chunksize, 1)
        self._work = chunk_work(self._model.name, self._chunksize)
        self._keep_going = return_exceptions
        self._progress = progress
        self._ordered = ordered
        self._source: Iterator[Any] | None = None
        self._async_source: AsyncIterator[Any] | None = None
        if isinstance(items, AsyncIterable):
            self._async_source = aiter(items)
        else:
            self._source = iter(items)
        self._id = next_id()
        self._copies_items = may_reuse_items(items)
        self._lazy = True
        self._entered = self._exhausted = self._stopped = self._left = self._feeding = False
        self._cut_short = False
        self._running: set[_Chunk] = set()
        self._unread: deque[_Chunk] = deque()  # All if ordered, else the finished ones.
        self._values: deque[Any] = deque()
        self._chunks_finished = self._newly_finished = 0
        self._estimate = 0.0  # Of this batch alone: other calls may have had lighter items.
        self._failed: _Chunk | None = None
        self._source_error: BaseException | None = None
        self._reader: Waiter | None = None
        self._feeder: Waiter | None = None
        self._pulling = False  # The feeder is inside the source, waiting for an item.
        self._cancel_feeder: Callback = nothing
        self._cancel_watch: Callback = nothing

    # Reading

    async def collect(self) -> list[Any]:
        self._lazy = False
        async with self:
            results: list[Any] = []
            unread = self._unread
            while chunk := await self._next_chunk():
                results += chunk.results()
                while unread and unread[0].delivered and not self._failed:
                    results += unread.popleft().results()
            return results

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("An imap can be entered only once")
        driver = self._core.open()
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._driver, self._entered = driver, True
        if not self._lazy:
            driver.hold_open(self._id)
        self._freeze = driver.packing.freezer().freeze if self._copies_items else None
        if self._source is not None and self._freeze is not None:
            self._source = map(self._freeze, self._source)
        if self._async_source is not None:
            # In a task of its own, or a source that waits would hold back finished results.
            feed = functools.partial(self._run_feeder, self._async_source)
            self._cancel_feeder = driver.loop.spawn(feed, contextvars.copy_context())
            self._cancel_watch = driver.loop.spawn(self._watch_for_close)
        elif self._source is not None and self._lazy:
            try:
                self._feed(self._source)
            except BaseException:
                self._stop()
                raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._left = True
        self._cut_short = bool(self._running or self._unread or self._values or not self._exhausted)
        self._stop()
        self._driver.release(self._id)
        # Wait for the source to end, so that the caller may close whatever the source reads from.
        try:
            if kind is None or issubclass(kind, Exception):
                await self._wait_for_feeder()
        finally:
            if self._feeding:  # The caller has been cancelled.
                cancel_timer = self._driver.loop.call_later(_CLEANUP_GRACE, self._cancel_feeder)
                with anyio.CancelScope(shield=True):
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
            if (chunk := await self._next_chunk()) is None:
                # A reader in another task must not mistake this for the end of the results.
                raise RuntimeError(_OUTSIDE) if self._cut_short else StopAsyncIteration
            self._values.extend(chunk.results())
        return self._values.popleft()

    async def _next_chunk(self) -> _Chunk | None:
        """A chunk is taken only after the last wait, so a cancelled read loses nothing."""
        unread = self._unread
        while not self._stopped:
            has_more = self._source is not None and self._feed(self._source)
            if has_more:
                await self._driver.loop.checkpoint()
            if self._newly_finished and self._progress is not None:
                count, self._newly_finished = self._newly_finished, 0
                self._progress(count)
            chunk = unread.popleft() if unread and unread[0].delivered else None
            if self._feeder is not None:
                wake(self._feeder)
            # `map` has no use for earlier results once anything has failed.
            if self._failed and (not self._lazy or (chunk and self._is_fatal(chunk))):
                self._stop()
                raise (chunk if self._lazy and chunk else self._failed).value
            if self._source_error is not None and not (self._lazy and (chunk or self._running)):
                self._stop()
                raise self._source_error
            if chunk is not None:
                return chunk
            if self._exhausted and not self._running:
                self._stop()
            elif not has_more:
                if self._reader is not None and not self._reader.done():
                    raise RuntimeError("Another task is already reading these results")
                self._reader = self._driver.loop.waiter()
                await self._reader
        return None

    def _is_fatal(self, chunk: _Chunk) -> bool:
        return chunk.outcome != "ok" and (chunk.outcome == "cancelled" or not self._keep_going)

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            wake(reader)

    # Feeding

    def _room(self) -> int:
        """A chunk for each lane, and more as far as chunks have proved to be tiny."""
        if self._exhausted or self._failed:
            return 0
        rules, timing = self._core.config.rules, self._core.timing
        lanes = rules.size * rules.concurrency
        window = lanes + 1
        if self._estimate < timing.ahead_work:
            depth = min(int(2 * timing.ahead_work / (self._estimate + 1e-6)), timing.ahead_tasks)
            window += min(lanes * depth, self._chunks_finished)
        room = window - len(self._running)
        return min(room, _UNREAD_WINDOWS * window - len(self._unread)) if self._lazy else room

    def _feed(self, source: Iterator[Any]) -> bool:
        """Returns whether there may be more to feed at once, after the loop has had a turn."""
        room = self._room()
        # Tiny tasks are topped up in bursts, which lets them share writes.
        if room <= len(self._running) // 4:
            return False
        until, slow = monotonic() + _FEED_TIME, False
        while room and not (slow or self._exhausted):
            room -= 1
            items: list[Any] = []
            try:
                items.extend(islice(source, self._chunksize))
            except Exception as error:
                self._end_source(error)
            if len(items) < self._chunksize:
                self._exhausted = True
            if items:
                slow = monotonic() > until
                self._submit(items)
        return slow

    async def _run_feeder(self, source: AsyncIterator[Any]) -> None:
        if self._exhausted:
            return
        readers.enter(self._id)
        self._feeding, cancelled = True, anyio.get_cancelled_exc_class()
        try:
            try:
                await self._feed_from(source)
            finally:
                # It may be cancelled inside the generator or outside; either way that ends it.
                if isinstance(source, AsyncGenerator):
                    await source.aclose()
        except cancelled:
            self._end_source(RuntimeError("The source of the items was cancelled before its end"))
            raise
        except BaseException as error:
            self._end_source(error)
        finally:
            self._feeding, self._exhausted = False, True
            self._wake_reader()

    async def _feed_from(self, source: AsyncIterator[Any]) -> None:
        items: list[Any] = []
        try:
            self._pulling = True
            async for item in source:
                self._pulling = False
                items.append(item if self._freeze is None else self._freeze(item))
                if len(items) == self._chunksize:
                    items, full = [], items
                    self._submit(full)
                    while not self._exhausted and self._room() <= 0:
                        self._feeder = self._driver.loop.waiter()
                        await self._feeder
                if self._exhausted:
                    return
                self._pulling = True
        finally:
            self._pulling = False
            if items and not self._exhausted:
                self._submit(items)

    async def _watch_for_close(self) -> None:
        """A source that is waiting would otherwise keep the reader waiting on a closed pool."""
        while not self._is_cut_off():
            if not self._lazy and self._driver.was_closed_inside(self._id):
                # The source has closed the pool, and would wait for itself.
                self._driver.release(self._id)
                return
            await self._driver.changed()
        if not self._exhausted:
            self._end_source(self._closed_error())
            self._wake_reader()

    def _is_cut_off(self) -> bool:
        """A close lets a `map` finish, but not an `imap`, which may have no end."""
        return self._driver.closing and (self._lazy or self._driver.workers_are_ending)

    def _closed_error(self) -> PoolClosedError:
        return messages.closed(self._pool.name, "was closed before the batch was finished")

    def _end_source(self, error: BaseException) -> None:
        """No more items will come. `imap` raises this after the results of the earlier ones."""
        self._exhausted = True
        if self._source_error is None:
            self._source_error = error

    def _submit(self, items: list[Any]) -> None:
        if self._driver.closing and self._is_cut_off():
            self._end_source(self._closed_error())
            self._wake_reader()
            return
        if self._stopped:
            return
        chunk, model = _Chunk(), self._model
        chunk.batch, chunk.estimate_key, chunk.globals = self, self._work, model.globals
        chunk.fn, chunk.name, chunk.timeout = model.fn, model.name, model.timeout
        chunk.by_name, chunk.in_batch, chunk.size = model.by_name, True, len(items)
        if self._chunksize == 1:
            chunk.args = items
        else:
            chunk.kind = wire.CHUNK
            chunk.args = items, False, self._keep_going
        self._running.add(chunk)
        if self._ordered:
            self._unread.append(chunk)
        self._driver.submit(chunk, burst=True)

    # Ending

    def _finished(self, chunk: _Chunk) -> None:
        self._running.remove(chunk)
        if self._stopped:
            return
        self._chunks_finished += 1
        # Large items count as slow, so that few are held in memory.
        self._estimate += 0.2 * (
            (chunk.duration if chunk.packed_size is SMALL else 1.0) - self._estimate
        )
        if not self._ordered:
            self._unread.append(chunk)
        if chunk.outcome == "ok" or not self._is_fatal(chunk):
            self._newly_finished += chunk.size
        elif self._failed is None:
            self._failed = chunk
        if self._reader is not None:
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
        self._unread.clear()
        self._values.clear()
        self._driver.cancel_calls(*self._running)
        self._wake_reader()
