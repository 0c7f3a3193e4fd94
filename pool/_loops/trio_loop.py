"""The driver's callbacks on trio, as system tasks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from typing import Any

import trio
import trio.testing
from trio import lowlevel

from .loop import Callback, Waiter, Work, nothing


class _Waiter:
    _task: lowlevel.Task | None = None
    _done = False

    def done(self) -> bool:
        return self._done

    def set_result(self, result: None, /) -> None:
        self._done = True
        if self._task is not None:
            lowlevel.reschedule(self._task)

    def _abort(self, _: object) -> lowlevel.Abort:
        self._done = True
        return lowlevel.Abort.SUCCEEDED

    def __await__(self) -> Generator[Any, None, None]:
        if not self._done:
            self._task = lowlevel.current_task()
            yield from lowlevel.wait_task_rescheduled(self._abort).__await__()


class TrioLoop:
    def __init__(self) -> None:
        self._token = lowlevel.current_trio_token()
        self._watchers: dict[tuple[int, bool], Callback] = {}
        self._soon: list[Callback] = []
        self._idle = _Waiter()
        self._on_end: Callback | None = None
        self._ended = False
        self._clock_is_mock = isinstance(lowlevel.current_clock(), trio.testing.MockClock)
        self.waiter: Callable[[], Waiter] = _Waiter

    def is_current(self) -> bool:
        try:
            lowlevel.current_task()  # In guest mode, the host's tasks see trio's token too.
            return lowlevel.current_trio_token() is self._token
        except RuntimeError:
            return False

    def is_running(self) -> bool:
        return not self._ended

    def watch(self, fd: int, callback: Callback, write: bool = False) -> None:
        wait = lowlevel.wait_writable if write else lowlevel.wait_readable

        async def watch() -> None:
            with contextlib.suppress(trio.ClosedResourceError):
                while self._watchers.get((fd, write)) is cancel:
                    await wait(fd)
                    if self._watchers.get((fd, write)) is cancel:
                        callback()

        cancel = self._watchers[fd, write] = self.spawn(watch)

    def unwatch(self, fd: int, write: bool = False) -> None:
        if cancel := self._watchers.pop((fd, write), None):
            cancel()
            lowlevel.notify_closing(fd)

    def call_soon(self, callback: Callback) -> None:
        if self._on_end is None:
            self.call_from_thread(callback)
            return
        self._soon.append(callback)
        if not self._idle.done():
            self._idle.set_result(None)

    def call_from_thread(self, callback: Callback) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(callback)

    def checkpoint(self) -> Awaitable[object]:
        return lowlevel.checkpoint()

    def call_later(self, delay: float, callback: Callback) -> Callback:
        due = True

        def fire() -> None:
            if due and not self._ended:
                callback()

        async def wait() -> None:
            await trio.sleep(max(delay, 0))
            fire()

        def cancel() -> None:
            nonlocal due
            due = False
            stop_waiting()

        stop_waiting = self._start_timer(delay, fire) if self._clock_is_mock else self.spawn(wait)
        return cancel

    def _start_timer(self, delay: float, callback: Callback) -> Callback:
        """Workers run in real time, whatever a test does with trio's clock."""
        timer = threading.Timer(
            min(delay, threading.TIMEOUT_MAX), self.call_from_thread, [callback]
        )
        timer.daemon = True
        timer.start()
        return timer.cancel

    def spawn(
        self, work: Work, context: Context | None = None, then: Callback = nothing
    ) -> Callback:
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                then()

        if self._ended:
            return nothing
        lowlevel.spawn_system_task(run, name="glasspool", context=context or Context())
        return scope.cancel

    def on_end(self, callback: Callback | None) -> None:
        self._on_end = callback
        if callback is not None:
            self.spawn(self._serve)
        elif not self._idle.done():
            self._idle.set_result(None)

    async def _serve(self) -> None:
        try:
            while self._soon or self._on_end is not None:
                if not self._soon:
                    self._idle = _Waiter()
                    await self._idle
                # trio runs ready tasks in random order, so wait a turn to let woken tasks go first.
                await lowlevel.checkpoint()
                batch, self._soon = self._soon, []
                for callback in batch:
                    callback()
        finally:
            if self._on_end is not None:
                self._ended = True
                self._on_end()
