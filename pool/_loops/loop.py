"""The few callbacks that the driver needs from asyncio or trio.

anyio has no callbacks, and no tasks that outlive a scope, so a pool that one task starts and
another closes needs this much of each library directly. All callbacks run in an empty context,
so that the pool keeps nothing of whichever request happened to start it.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, Protocol

Callback = Callable[[], object]
Work = Callable[[], Coroutine[Any, Any, None]]


def nothing() -> None:
    pass


class Waiter(Protocol):
    """The part of `asyncio.Future` that wakes one task."""

    def done(self) -> bool: ...
    def set_result(self, result: None, /) -> None: ...
    def __await__(self) -> Generator[Any, None, None]: ...


class Loop(Protocol):
    """An asyncio or trio event loop. Once it has ended, requests to it are dropped."""

    waiter: Callable[[], Waiter]

    def is_current(self) -> bool: ...
    def is_running(self) -> bool: ...
    def watch(self, fd: int, callback: Callback, write: bool = False) -> None: ...
    def unwatch(self, fd: int, write: bool = False) -> None: ...
    def call_soon(self, callback: Callback) -> None: ...
    def call_from_thread(self, callback: Callback) -> None: ...
    def checkpoint(self) -> Awaitable[object]: ...

    def call_later(self, delay: float, callback: Callback) -> Callback:
        """Start a timer, and return the function that cancels it."""

    def spawn(
        self, work: Work, context: Context | None = None, then: Callback = nothing
    ) -> Callback:
        """Start a task, and return the function that cancels it.

        `then` is called when the task ends, even if `work` never began.
        """

    def on_end(self, callback: Callback | None) -> None:
        """Set the function to call if the event loop ends. None clears it."""


def in_trio() -> bool:
    if "trio" not in sys.modules:
        return False
    import trio

    try:
        trio.lowlevel.current_task()
    except RuntimeError:
        return False
    return True


def wake(waiter: Waiter) -> None:
    if not waiter.done():
        # A waiter on an asyncio loop that has closed has nobody left to wake.
        with contextlib.suppress(RuntimeError):
            waiter.set_result(None)


async def wait(loop: Loop, waiter: Waiter, seconds: float) -> None:
    """Wait for at most `seconds`.

    It uses a timer because a cancel scope of an older anyio can swallow an `asyncio.timeout` that
    fires at the same moment.
    """
    cancel_timer = loop.call_later(seconds, lambda: wake(waiter))
    try:
        await waiter
    finally:
        cancel_timer()
