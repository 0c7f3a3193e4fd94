"""The few callbacks that the driver needs from asyncio or trio.

anyio has no callbacks, and no tasks that outlive a scope, so a pool that one task starts and
another closes needs this much of each library directly. All callbacks run in an empty context,
so that the pool keeps nothing of whichever request happened to start it.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, Protocol

Callback = Callable[[], object]
Work = Callable[[], Coroutine[Any, Any, None]]

_A_DAY = 86400.0


def nothing() -> None:
    pass


class Waiter(Protocol):
    """The part of `asyncio.Future` that wakes one task."""

    def done(self) -> bool: ...
    def set_result(self, result: None, /) -> None: ...
    def __await__(self) -> Generator[Any, None, None]: ...


class Loop(Protocol):
    """After the event loop has ended, requests to it are dropped."""

    waiter: Callable[[], Waiter]

    def is_current(self) -> bool: ...
    def is_running(self) -> bool: ...
    def watch(self, fd: int, callback: Callback, write: bool = False) -> None: ...
    def unwatch(self, fd: int, write: bool = False) -> None: ...
    def call_soon(self, callback: Callback) -> None: ...
    def call_from_thread(self, callback: Callback) -> None: ...
    def checkpoint(self) -> Awaitable[object]: ...

    def call_later(self, delay: float, callback: Callback) -> Callback:
        """Returns the function that cancels it."""

    def spawn(
        self, work: Work, context: Context | None = None, then: Callback = nothing
    ) -> Callback:
        """Returns the function that cancels it. `then` is called even if `work` never began."""

    def on_end(self, callback: Callback | None) -> None:
        """Set, or with None clear, what is called if the event loop ends."""


def _in_trio() -> bool:
    if "trio" not in sys.modules:
        return False
    from .trio_loop import in_trio

    return in_trio()


def current_loop() -> Loop:
    if _in_trio():
        from .trio_loop import TrioLoop

        return TrioLoop()
    try:
        return AsyncioLoop(asyncio.get_running_loop())
    except RuntimeError:
        raise RuntimeError(
            "A Pool runs on asyncio or trio. From synchronous code, use glasspool.Executor."
        ) from None


def wake(waiter: Waiter) -> None:
    if not waiter.done():
        # A waiter on an asyncio loop that has closed has nobody left to wake.
        with contextlib.suppress(RuntimeError):
            waiter.set_result(None)


async def wait(loop: Loop, waiter: Waiter, seconds: float) -> None:
    """Not a cancel scope: an older anyio's can swallow an `asyncio.timeout` that fires with it."""
    cancel_timer = loop.call_later(seconds, lambda: wake(waiter))
    try:
        await waiter
    finally:
        cancel_timer()


class _OnDrop:
    """asyncio has no hook for closing, but a closed loop drops its timers, and so this."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback
        self._pid = os.getpid()

    def __del__(self, getpid: Any = os.getpid, finalizing: Any = sys.is_finalizing) -> None:
        if getpid() == self._pid and not finalizing():
            self._callback()


class AsyncioLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._context = Context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_end: Callback | None = None
        self._end_timer: weakref.ref[asyncio.TimerHandle] | None = None
        self._ended = False
        self.waiter: Callable[[], Waiter] = loop.create_future

    def is_current(self) -> bool:
        if asyncio._get_running_loop() is not self._loop:
            return False
        # trio in guest mode runs its tasks as callbacks of this loop.
        return "trio" not in sys.modules or bool(asyncio.current_task()) or not _in_trio()

    def is_running(self) -> bool:
        return self._loop.is_running()

    def watch(self, fd: int, callback: Callback, write: bool = False) -> None:
        if not self._ended:
            Context().run(self._loop.add_writer if write else self._loop.add_reader, fd, callback)

    def unwatch(self, fd: int, write: bool = False) -> None:
        if not self._ended:
            (self._loop.remove_writer if write else self._loop.remove_reader)(fd)

    def call_soon(self, callback: Callback) -> None:
        if not self._ended:
            self._loop.call_soon(callback, context=self._context)

    def call_from_thread(self, callback: Callback) -> None:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, context=self._context)

    def checkpoint(self) -> Awaitable[object]:
        return asyncio.sleep(0)

    def call_later(self, delay: float, callback: Callback) -> Callback:
        if self._ended:
            return nothing
        return self._loop.call_later(min(delay, _A_DAY), callback, context=self._context).cancel

    def spawn(
        self, work: Work, context: Context | None = None, then: Callback = nothing
    ) -> Callback:
        if self._ended:
            return nothing
        task = asyncio.Task(work(), loop=self._loop, context=context or Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: then())
        return task.cancel

    def on_end(self, callback: Callback | None) -> None:
        # Not a task that waits for ever: programs cancel or gather all tasks before they drain.
        self._on_end = callback
        if callback is not None:
            timer = self._loop.call_later(_A_DAY * 3650, id, _OnDrop(self._end), context=Context())
            # Weak, so that only the loop holds the timer.
            self._end_timer = weakref.ref(timer)
        elif self._end_timer and (held := self._end_timer()) and not self._ended:
            held.cancel()

    def _end(self) -> None:
        if self._on_end is not None:
            self._ended = True
            self._on_end()
