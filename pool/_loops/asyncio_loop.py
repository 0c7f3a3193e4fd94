"""The driver's callbacks on asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import weakref
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from .loop import Callback, Waiter, Work, in_trio, nothing

_A_DAY = 86400.0


class _OnDrop:
    """Calls back when dropped. asyncio has no hook for closing, but closing drops all timers."""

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
        return "trio" not in sys.modules or bool(asyncio.current_task()) or not in_trio()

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
        # A timer and not a waiting task, because programs cancel or gather all tasks at shutdown.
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
