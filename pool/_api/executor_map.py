"""`Executor.map`: its caller's thread reads the source, and the loop thread runs the items."""

from __future__ import annotations

import contextvars
import functools
import queue
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import islice
from time import monotonic
from typing import Any

from .._engine.core import Core
from .._loops.inbox import Inbox
from .._scripts.frozen import may_reuse_items
from .._worker.chunk_records import NUMBERS
from .batch import STORED
from .batch_tasks import BatchTasks, Plan
from .chunk import Failure, Results
from .executor_errors import as_standard_error
from .loop_thread import LoopThread
from .waiting_items import all_at_once


class ExecutorMap:
    def __init__(
        self, core: Core, thread: LoopThread, plan: Plan, shut_down: Callable[[], Exception]
    ) -> None:
        self._thread = thread
        self._shut_down_error = shut_down
        self._chunksize = plan.chunksize or 1
        self._items: Inbox[Any] = Inbox(thread.post, self._add_items)
        self._results: queue.SimpleQueue[Results] = queue.SimpleQueue()
        self._unread = 0  # Items that have been taken from the source.
        self._has_ended = False  # The source has.
        context = contextvars.copy_context()
        self._tasks = BatchTasks(core, thread.driver, plan, context, self._pass_results)

    # In the caller's thread

    def start(
        self, iterables: tuple[Iterable[Any], ...], buffersize: int | None, deadline: float | None
    ) -> Iterator[Any]:
        """Take all the items, or `buffersize` chunks of them, and return the results."""
        columns = [*map(self._copying_items, iterables)]
        source = iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=False)
        try:
            if buffersize is not None:
                self._feed(source, buffersize * self._chunksize)
            elif len(columns) == 1 and (items := all_at_once(columns[0])):
                self._feed_all(items)
            elif all(type(column) in STORED for column in iterables):
                self._feed_all(list(source))
            else:
                self._feed(source, None)
        except BaseException:
            self._thread.post(self._stop)
            raise
        return self._read(source, deadline)

    def _copying_items(self, items: Iterable[Any]) -> Iterable[Any]:
        if not may_reuse_items(items):
            return items
        freeze = self._thread.driver.packing.freezer().freeze
        return (item if type(item) in NUMBERS else freeze(item) for item in items)

    def _feed_all(self, items: Sequence[Any]) -> None:
        with self._thread.accepting:
            if self._thread.stopped:
                raise self._shut_down_error()
            self._thread.post(functools.partial(self._add, items))
            self._unread = len(items)
            self._end_source()

    def _feed(self, source: Iterator[Any], count: int | None) -> None:
        thread, post, taken = self._thread, self._items.post, 0
        for taken, item in enumerate(islice(source, count), 1):  # noqa: B007
            post(item)
            # Checked after the post, so that an item which passes is ahead of the shutdown.
            if thread.stopped:
                raise self._shut_down_error()
        self._unread += taken
        if count is None or taken < count:
            self._end_source()

    def _end_source(self) -> None:
        self._has_ended = True
        self._thread.post(self._end_items)

    def _read(self, source: Iterator[Any], deadline: float | None) -> Generator[Any, None, None]:
        try:
            while self._unread:
                values = self._next_values(deadline)
                self._unread -= len(values)
                values.reverse()
                while values:
                    yield values.pop()  # So that nothing here keeps a result alive.
                    if not self._has_ended and len(values) % self._chunksize == 0:
                        self._feed(source, self._chunksize)
        finally:
            self._thread.post(self._stop)

    def _next_values(self, deadline: float | None) -> list[Any]:
        if deadline is None and self._results.empty():
            self._thread.refuse_to_block()
        try:
            left = None if deadline is None else max(deadline - monotonic(), 0)
            results = self._results.get(timeout=left)
        except queue.Empty:
            raise TimeoutError from None
        if not isinstance(results, Failure):
            return results
        try:
            raise CancelledError() if results.error is None else results.error
        finally:
            del results  # Avoids a reference cycle through the traceback.

    # On the loop

    def _add_items(self) -> None:
        self._add([self._items.popleft() for _ in range(len(self._items))])

    def _add(self, items: Sequence[Any]) -> None:
        if items:
            self._thread.unfinished_maps.add(self._cancel_unsent)
            self._tasks.add(items)

    def _end_items(self) -> None:
        self._tasks.end_items()
        self._pass_results()

    def _cancel_unsent(self) -> None:
        self._tasks.refuse_unsent(CancelledError)

    def _pass_results(self) -> None:
        tasks = self._tasks
        while tasks.ready:
            if isinstance(results := tasks.ready.popleft(), Failure):
                as_standard_error(results.error)
            self._results.put(results)
        if tasks.has_ended():
            self._stop()

    def _stop(self) -> None:
        """Cancel the items that have not started. Those that are running go on."""
        self._thread.unfinished_maps.discard(self._cancel_unsent)
        self._tasks.stop()
        vars(self).pop("_items", None)  # It refers back here, and would keep unread results alive.
        if self._tasks.running:
            self._thread.driver.withdraw(sorted(self._tasks.running))
