"""`Pool`: the public interface for asyncio and trio."""

from __future__ import annotations

import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Sequence,
)
from contextlib import AbstractAsyncContextManager
from time import monotonic
from types import TracebackType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Self,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

import anyio.lowlevel

from . import _readers
from ._batch import Batch, Progress
from ._call import Call
from ._core import Core
from ._emitter import Emitter
from ._options import DEFAULT, PoolOptions, Timeout, configure, time_limit, whole
from ._stats import PoolStats
from ._stream import Stream
from ._verdicts import unexpected_keywords

A = TypeVar("A")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

Items = Iterable[A] | AsyncIterable[A]
Results = AbstractAsyncContextManager[AsyncIterator[T], None]


class _MapOptions(TypedDict, total=False):
    chunksize: int
    timeout: Timeout
    progress: Progress | None


class _ImapOptions(_MapOptions, total=False):
    ordered: bool


class Pool(Emitter):
    """Worker processes for an asyncio or trio program. Constructing one starts nothing.

    `module` is imported by each worker, and its `@register` functions can be run by name.
    The options are described in docs/options.md.
    """

    def __init__(
        self,
        module: str | os.PathLike[str] | None = None,
        *,
        initializer: Callable[..., object] | str | None = None,
        initargs: Sequence[Any] = (),
        **options: Unpack[PoolOptions],
    ) -> None:
        self._core = Core(self, configure(module, initializer, initargs, options))

    @property
    def name(self) -> str:
        """The `pool` label in all telemetry."""
        return self._core.name

    @property
    def size(self) -> int:
        """The most workers that the pool runs."""
        return self._core.size

    def __repr__(self) -> str:
        return f"<Pool {self.name!r} of {self.size}, {self.stats().state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a pool cannot be sent to a worker; a task can construct its own")

    # Running tasks

    @overload
    async def run(
        self,
        fn: Callable[[*Ts], Coroutine[Any, Any, T]],
        /,
        *args: *Ts,
        timeout: Timeout = ...,
        priority: int = ...,
    ) -> T: ...
    @overload
    async def run(
        self, fn: Callable[[*Ts], T], /, *args: *Ts, timeout: Timeout = ..., priority: int = ...
    ) -> T: ...
    @overload
    async def run(
        self, fn: str, /, *args: Any, timeout: Timeout = ..., priority: int = ...
    ) -> Any: ...
    async def run(  # type: ignore[misc]  # mypy cannot match *Ts to *args: Any.
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, priority: int = 0, **unknown: Any
    ) -> Any:
        """Run a callable, or a registered name, in a worker and return its result.

        Higher `priority` starts first. `timeout=None` lifts the pool's default. Pass keyword
        arguments with `functools.partial`.
        """
        if unknown:
            raise unexpected_keywords("run", unknown)
        core = self._core
        call = core.prepare(Call(), fn, args, timeout)
        if priority:
            call.priority = whole("priority", priority)
        driver = core.driver
        if (
            driver is None
            or driver.scheduler.closing
            or driver.forked
            or not driver.loop.is_current()
        ):
            driver = core.open()
        core.identify(call)
        driver.submit(call)
        try:
            if call.delivered:
                await driver.checkpoint()
            else:
                call.waiter = driver.loop.waiter()
                await call.waiter
        except BaseException:
            driver.cancel_call(call)
            raise
        if call.outcome == "ok":
            return call.value
        try:
            raise call.value
        finally:
            call.value = None  # The traceback leads back here.

    @overload
    async def map(
        self,
        fn: Callable[[A], Coroutine[Any, Any, T]],
        items: Items[A],
        *,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[_MapOptions],
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        fn: Callable[[A], T],
        items: Items[A],
        *,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[_MapOptions],
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        fn: Callable[[A], Coroutine[Any, Any, T]],
        items: Items[A],
        *,
        return_exceptions: bool,
        **options: Unpack[_MapOptions],
    ) -> list[T | Exception]: ...
    @overload
    async def map(
        self,
        fn: Callable[[A], T],
        items: Items[A],
        *,
        return_exceptions: bool,
        **options: Unpack[_MapOptions],
    ) -> list[T | Exception]: ...
    @overload
    async def map(
        self,
        fn: str,
        items: Items[Any],
        *,
        return_exceptions: bool = ...,
        **options: Unpack[_MapOptions],
    ) -> list[Any]: ...
    async def map(
        self,
        fn: Any,
        items: Items[Any],
        *,
        chunksize: int = 1,
        timeout: Timeout = DEFAULT,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        **unknown: Any,
    ) -> list[Any]:
        """Run `fn` on each item and return the results in order.

        A chunk of `chunksize` items is one task, with one timeout. `progress(n)` is called with
        the number of items newly finished. The first error cancels the rest, unless
        `return_exceptions` puts errors in the list.
        """
        if unknown:
            raise unexpected_keywords("map", unknown)
        batch = Batch(self, fn, items, chunksize, timeout, return_exceptions, progress)
        return await batch.collect()

    @overload
    def imap(
        self,
        fn: Callable[[A], Coroutine[Any, Any, T]],
        items: Items[A],
        *,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[_ImapOptions],
    ) -> Results[T]: ...
    @overload
    def imap(
        self,
        fn: Callable[[A], T],
        items: Items[A],
        *,
        return_exceptions: Literal[False] = ...,
        **options: Unpack[_ImapOptions],
    ) -> Results[T]: ...
    @overload
    def imap(
        self,
        fn: Callable[[A], Coroutine[Any, Any, T]],
        items: Items[A],
        *,
        return_exceptions: bool,
        **options: Unpack[_ImapOptions],
    ) -> Results[T | Exception]: ...
    @overload
    def imap(
        self,
        fn: Callable[[A], T],
        items: Items[A],
        *,
        return_exceptions: bool,
        **options: Unpack[_ImapOptions],
    ) -> Results[T | Exception]: ...
    @overload
    def imap(
        self,
        fn: str,
        items: Items[Any],
        *,
        return_exceptions: bool = ...,
        **options: Unpack[_ImapOptions],
    ) -> Results[Any]: ...
    def imap(
        self,
        fn: Any,
        items: Items[Any],
        *,
        ordered: bool = True,
        chunksize: int = 1,
        timeout: Timeout = DEFAULT,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        **unknown: Any,
    ) -> Results[Any]:
        """The lazy form of `map`, for items of any number: `async with ... as results`."""
        if unknown:
            raise unexpected_keywords("imap", unknown)
        return Batch(self, fn, items, chunksize, timeout, return_exceptions, progress, ordered)

    @overload
    def stream(
        self, fn: Callable[[*Ts], Items[T]], /, *args: *Ts, timeout: Timeout = ...
    ) -> Results[T]: ...
    @overload
    def stream(self, fn: str, /, *args: Any, timeout: Timeout = ...) -> Results[Any]: ...
    def stream(  # type: ignore[misc]
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, **unknown: Any
    ) -> Results[Any]:
        """Run a generator as one task: `async with ... as items`. It waits for a slow reader."""
        if unknown:
            raise unexpected_keywords("stream", unknown)
        return self._core.prepare(Stream(self), fn, args, timeout)

    # Starting and ending

    async def ready(self) -> None:
        """Start or reopen the pool, and wait until every initial worker is ready.

        Raises `WorkerCrashError`, with the real error, once a slot's retries are spent.
        """
        while (driver := self._core.current()) and driver.scheduler.closing:
            await driver.changed()
        self._core.closed = False
        await self._core.open().wait_until_ready()

    async def close(self, timeout: float | None = None) -> None:
        """Refuse new work, finish what was accepted, and end the workers.

        Past `timeout`, or if this call is cancelled, the pool is destroyed.
        """
        deadline = monotonic() + time_limit("timeout", timeout, zero=True)
        driver = self._core.current()
        self._core.closed = True
        if driver is None:
            return
        try:
            driver.close(at_once=False, inside=_readers.inside.get())
            while not driver.ended and (left := deadline - monotonic()) > 0:
                await driver.changed(left)
        finally:
            await driver.destroy()

    async def destroy(self) -> None:
        """End the workers now. Unfinished calls raise `PoolClosedError`."""
        driver = self._core.current()
        self._core.closed = True
        if driver is not None:
            await driver.destroy()

    if not TYPE_CHECKING:

        def __enter__(self):
            raise TypeError("Use `async with` on a Pool, or glasspool.Executor in synchronous code")

        __exit__ = None

    async def __aenter__(self) -> Self:
        was_running = self._core.current() is not None
        try:
            await self.ready()
        except BaseException:
            if not was_running:
                await self.destroy()
            raise
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or isinstance(error, Exception):
            await self.close()
        else:
            await self.destroy()

    # Looking in

    def stats(self) -> PoolStats:
        """A frozen snapshot. Safe from any thread."""
        return self._core.stats()

    async def stacks(self) -> dict[int, str]:
        """What each busy worker is executing now, by slot index, at no risk to it."""
        await anyio.lowlevel.checkpoint()  # There may be nothing else to wait for.
        if (driver := self._core.current()) is None:
            return {}
        answers = await driver.stacks.by_task(driver.connections.values())
        return {
            slot.index: "\n".join(dict.fromkeys(stacks.values()))
            for slot, stacks in answers.items()
        }
