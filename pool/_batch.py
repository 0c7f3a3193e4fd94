"""`map` and `imap`: feeds items to the scheduler as ordinary tasks, a window at a time."""

from __future__ import annotations

import contextvars
import functools
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from . import _verdicts, _wire
from ._call import Call
from ._errors import PoolClosedError
from ._loop import Callback, Waiter, nothing, wake
from ._options import whole
from ._scheduler import AHEAD_TASKS, AHEAD_WORK

if TYPE_CHECKING:
    from ._driver import Driver
    from ._pool import Items, Pool, Timeout

Progress = Callable[[int], object]

# Finished chunks that may wait for a slow one, or for the reader, per chunk in flight.
_SLACK = 4


class _Chunk(Call):
    exempt = True
    batch: Batch
    size = 1

    def deliver(self) -> None:
        self.batch._finished(self)

    def results(self) -> list[Any]:
        if self.outcome != "ok":
            return [self.value] * self.size
        if self.kind != _wire.CHUNK:
            return [self.value]
        values: list[Any] = self.value[0]
        for index, report in self.value[1].items():
            values[index] = report.rebuild()
        return values


class Batch:
    """The window is kept just wide enough to fill the workers, so `run` callers wait little."""

    def __init__(
        self,
        pool: Pool,
        fn: Any,
        items: Items[Any],
        chunksize: int,
        timeout: Timeout,
        return_exceptions: bool,
        progress: Progress | None,
        ordered: bool = True,
    ) -> None:
        if progress is not None and not callable(progress):
            raise TypeError(f"progress must be a callable, not {progress!r}")
        self._pool = pool
        self._model = pool._prepare(Call(), fn, None, timeout)
        self._chunksize = whole("chunksize", chunksize, 1)
        self._keep_going = return_exceptions
        self._progress = progress
        self._ordered = ordered
        self._source: Iterator[Any] | AsyncIterator[Any]
        self._source = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        self._lazy = True
        self._entered = self._exhausted = self._stopped = False
        self._running: set[_Chunk] = set()
        self._unread: deque[_Chunk] = deque()  # All if ordered, else the finished ones.
        self._values: deque[Any] = deque()
        self._newly_finished = 0
        self._failed: _Chunk | None = None
        self._source_error: BaseException | None = None
        self._reader: Waiter | None = None
        self._feeder: Waiter | None = None
        self._cancel_feeder: Callback = nothing

    async def collect(self) -> list[Any]:
        self._lazy = False
        async with self:
            results: list[Any] = []
            while chunk := await self._next_chunk():
                results += chunk.results()
                unread = self._unread
                while unread and unread[0].delivered and not self._failed:
                    results += unread.popleft().results()
            return results

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("An imap can be entered only once")
        self._entered = True
        self._driver: Driver = self._pool._open()
        self._driver.scheduler.holds += not self._lazy
        if isinstance(self._source, AsyncIterator):
            # In a task of its own, or a source that waits would hold back finished results.
            feed = functools.partial(self._feed_from, self._source)
            self._cancel_feeder = self._driver.loop.spawn(feed, contextvars.copy_context())
        else:
            self._feed(self._source)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop()
        self._driver.scheduler.holds -= not self._lazy
        self._driver.settle()

    def __aiter__(self) -> Self:
        if not self._entered:
            raise RuntimeError("Enter it first: `async with pool.imap(...) as results:`")
        return self

    async def __anext__(self) -> Any:
        while not self._values:
            if (chunk := await self._next_chunk()) is None:
                raise StopAsyncIteration
            self._values.extend(chunk.results())
        return self._values.popleft()

    async def _next_chunk(self) -> _Chunk | None:
        unread = self._unread
        while not self._stopped:
            if self._newly_finished and self._progress is not None:
                count, self._newly_finished = self._newly_finished, 0
                self._progress(count)
            # `map` has no use for earlier results once any has failed.
            chunk = None if self._lazy else self._failed
            if chunk is None and unread and unread[0].delivered:
                chunk = unread.popleft()
            if chunk is not None and self._is_fatal(chunk):
                self._stop()
                raise chunk.value
            if isinstance(self._source, Iterator):
                self._feed(self._source)
            elif self._feeder is not None:
                wake(self._feeder)
            if chunk is not None:
                return chunk
            if self._exhausted and not (unread or self._running):
                self._stop()
                if self._source_error is not None:
                    raise self._source_error
            elif (self._failed and not self._lazy) or (unread and unread[0].delivered):
                await self._driver.loop.checkpoint()
            else:
                if self._reader is not None and not self._reader.done():
                    raise RuntimeError("Another task is already reading these results")
                self._reader = self._driver.loop.waiter()
                await self._reader
        return None

    def _is_fatal(self, chunk: _Chunk) -> bool:
        closed = isinstance(chunk.value, PoolClosedError)
        return chunk.outcome != "ok" and (closed or not self._keep_going)

    def _room(self) -> int:
        if self._exhausted or self._failed:
            return 0
        scheduler = self._driver.scheduler
        rules = scheduler.rules
        estimate = max(scheduler.estimates.get(self._model.name, AHEAD_WORK * 2), 1e-6)
        depth = 1 + min(int(2 * AHEAD_WORK / estimate) if estimate < AHEAD_WORK else 0, AHEAD_TASKS)
        window = rules.size * rules.concurrency * depth + 1
        room = window - len(self._running)
        return min(room, _SLACK * window - len(self._unread)) if self._lazy else room

    def _feed(self, source: Iterator[Any]) -> None:
        room = self._room()
        # Tiny tasks are topped up in bursts, which lets them share writes.
        if room <= len(self._running) // 16:
            return
        try:
            for _ in range(room):
                if not (items := list(islice(source, self._chunksize))):
                    self._exhausted = True
                    break
                self._submit(items)
        except Exception as error:
            self._source_failed(error)
        self._driver.settle(burst=True)

    async def _feed_from(self, source: AsyncIterator[Any]) -> None:
        items: list[Any] = []
        try:
            try:
                async for item in source:
                    items.append(item)
                    if len(items) == self._chunksize:
                        items, full = [], items
                        self._submit(full)
                        self._driver.settle(burst=True)
                        while self._room() <= 0:
                            self._feeder = self._driver.loop.waiter()
                            await self._feeder
            except Exception as error:
                self._source_failed(error)
            if items:
                self._submit(items)
                self._driver.settle()
        except PoolClosedError as error:
            self._source_failed(error)
        finally:
            self._exhausted = True
            self._wake_reader()

    def _source_failed(self, error: Exception) -> None:
        """It is raised after the results of the items before it."""
        self._exhausted = True
        self._source_error = self._source_error or error

    def _submit(self, items: list[Any]) -> None:
        scheduler = self._driver.scheduler
        if scheduler.closing and (self._lazy or scheduler.fleet.closed):
            raise _verdicts.closed(self._pool.name, "was closed before the batch was finished")
        chunk, model = _Chunk(), self._model
        chunk.batch = self
        chunk.fn, chunk.name, chunk.timeout = model.fn, model.name, model.timeout
        chunk.by_name = model.by_name
        if self._chunksize == 1:
            chunk.args = items
        else:
            chunk.kind, chunk.size = _wire.CHUNK, len(items)
            chunk.args = items, False, self._keep_going
        self._running.add(chunk)
        if self._ordered:
            self._unread.append(chunk)
        self._pool._identify(chunk)
        scheduler.submit(chunk, monotonic())

    def _finished(self, chunk: _Chunk) -> None:
        self._running.remove(chunk)
        if self._stopped:
            return
        self._newly_finished += chunk.size
        if not self._ordered:
            self._unread.append(chunk)
        if chunk.outcome != "ok" and self._failed is None and self._is_fatal(chunk):
            self._failed = chunk
        if self._reader is not None:
            self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            wake(reader)

    def _stop(self) -> None:
        self._stopped = self._exhausted = True
        self._cancel_feeder()
        self._unread.clear()
        self._values.clear()
        now = monotonic()
        # Last first, so that none starts in a lane that cancelling an earlier one has freed.
        for chunk in sorted(self._running, key=lambda chunk: -chunk.id):
            self._driver.scheduler.cancel(chunk, now)
        self._driver.settle()
        self._wake_reader()
