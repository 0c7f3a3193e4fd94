"""`Executor.stream`: the loop thread runs a `Stream`, and gives each item to a blocked reader."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, Self

from .._engine import readers
from .._engine.driver import Driver
from .._values.arguments import Timeout
from .base import PoolBase
from .executor_errors import as_standard_error
from .loop_thread import LoopThread
from .stream import NOT_YET, Stream

_OUTSIDE = "Read a stream inside `with executor.stream(...) as items:`"


class _AnsweringStream(Stream):
    """Only the loop's thread uses it, until that thread has ended."""

    def __init__(self, executor: PoolBase, driver: Driver) -> None:
        super().__init__(executor)
        self._driver: Driver = driver
        self._request: Future[Any] | None = None
        self._has_ended = False

    def answer(self, request: Future[Any]) -> None:
        """Give the request the next item or the error, as soon as there is one."""
        try:
            item = self.take(self._driver)
        except BaseException as error:
            request.set_exception(error)
        else:
            if item is NOT_YET:
                self._request = request
            else:
                request.set_result(item)

    def deliver(self) -> None:
        if self.delivered and not self._has_ended:
            self._has_ended = True
            if self.outcome == "cancelled" and self.value is None:
                self.value = CancelledError()  # Or a shutdown would look like the stream's end.
        request, self._request = self._request, None
        if request is not None:
            self._driver.loop.call_soon(functools.partial(self.answer, request))


class ExecutorStream:
    def __init__(
        self,
        executor: PoolBase,
        thread: LoopThread,
        fn: Any,
        args: Any,
        timeout: Timeout,
        shut_down: Callable[[], Exception],
    ) -> None:
        self._core, self._thread, self._shut_down_error = executor._core, thread, shut_down
        stream = _AnsweringStream(executor, thread.driver)
        self._stream = self._core.prepare(stream, fn, args, timeout)
        self._inside = False
        self._reading = threading.Lock()
        # Kept through an interrupted read, so that the next read gets its item.
        self._request: Future[Any] | None = None

    def __enter__(self) -> Self:
        thread, stream = self._thread, self._stream
        if stream.id:
            raise RuntimeError("A stream can be entered only once")
        thread.refuse_to_block()
        stream.may_hold_a_lane = not readers.inside.get()
        with thread.accepting:
            if thread.stopped:
                raise self._shut_down_error()
            self._core.identify(stream)
            thread.streams[stream] = threading.current_thread()
            thread.post(stream)
        try:
            self._inside = True
            readers.enter(stream.id)
            submitted: Future[None] = Future()
            thread.post(lambda: submitted.set_result(None))
            thread.wait_for(submitted)
            if stream.outcome is not None and stream.worker is None:
                next(self)  # It was refused, or could not be sent.
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """It never waits, since the collector can run it on any thread, for a dropped generator."""
        self._inside = False
        readers.leave(self._stream.id)
        if self._thread.pid == os.getpid():
            self._thread.streams.pop(self._stream, None)
            self._thread.post(self._stream.leave)

    def __iter__(self) -> Self:
        if not self._inside:
            raise RuntimeError(_OUTSIDE)
        return self

    def __next__(self) -> Any:
        if not self._inside:
            raise RuntimeError(_OUTSIDE)
        if not self._reading.acquire(blocking=False):
            raise RuntimeError("Another thread is already reading this stream")
        try:
            return self._read()
        except StopAsyncIteration:
            raise StopIteration from None
        except BaseException as error:
            as_standard_error(error)
            raise
        finally:
            self._reading.release()

    def _read(self) -> Any:
        thread, stream = self._thread, self._stream
        thread.refuse_to_block()
        thread.streams[stream] = threading.current_thread()
        if (request := self._request) is None:
            request = self._request = Future()
            thread.post(functools.partial(stream.answer, request))
        if not thread.wait_for(request):
            stream.answer(request)
        self._request = None
        try:
            return request.result()
        finally:
            del request  # Avoids a reference cycle through a raised error's traceback.
