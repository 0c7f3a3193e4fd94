"""Runs `async def` tasks on the worker's one event loop."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from .._in_worker import RunningTask
from .meter import Meter
from .threads import start_thread


class EventLoop:
    """With concurrency 1 the loop runs in the task's thread, otherwise in a thread of its own."""

    def __init__(self, threaded: bool, meter: Meter) -> None:
        self.loop = asyncio.new_event_loop()
        meter.watch_loop(self.loop)
        self.thread = start_thread(self._serve, "glasspool-loop") if threaded else None

    def _serve(self) -> None:
        while True:
            self.run_until_stopped()

    def run_until_stopped(self) -> None:
        # asyncio lets these out of the loop, besides giving them to whoever awaits their task.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            self.loop.run_forever()

    def wait(self, awaitable: Awaitable[Any], task: RunningTask) -> Any:
        bridge = _Bridge(self)
        return bridge.wait(task, lambda: bridge.start(awaitable))

    def iterate(self, items: AsyncIterator[Any], task: RunningTask) -> Generator[Any, None, None]:
        """Iterate in one asyncio task, so that scopes and context variables can span a `yield`."""
        bridge = _Bridge(self)
        go_on: asyncio.Queue[bool] = asyncio.Queue()

        async def produce() -> None:
            try:
                async for item in items:
                    bridge.report([item])
                    del item
                    if not await go_on.get():
                        break
            finally:
                if hasattr(items, "aclose"):
                    await items.aclose()

        # Each item comes in a list, so that this frame does not keep it alive after yielding it.
        box = bridge.wait(task, lambda: bridge.start(produce()))
        while box:
            try:
                yield box.pop()
            except GeneratorExit:
                # Under a new record, so that a cancellation does not cut its clean-up short.
                bridge.wait(RunningTask(task.id), lambda: go_on.put_nowait(False))
                raise
            box = bridge.wait(task, lambda: go_on.put_nowait(True))


class _Bridge:
    """Joins an asyncio task to the thread that waits for it."""

    def __init__(self, owner: EventLoop) -> None:
        self._owner = owner
        self._reports: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._cancelled = False

    def wait(self, task: RunningTask, advance: Callable[[], None]) -> Any:
        """Call `advance` on the loop, and return or raise what the task reports next."""
        owner, soon = self._owner, self._owner.loop.call_soon_threadsafe

        def cancel_if_asked() -> None:
            if task.cancelled and not self._cancelled:
                self._cancelled = True
                self._task.cancel()

        def begin() -> None:
            advance()
            task.thread, task.coroutine = threading.get_ident(), self._task.get_coro()
            task.wake = lambda: soon(cancel_if_asked)
            # After the task's first step, so that its coroutine is not left unawaited.
            owner.loop.call_soon(cancel_if_asked)

        thread, wake = task.thread, task.wake
        # A generator's task may have been cancelled between items, and have reported that.
        if self._reports.empty():
            (soon if owner.thread else owner.loop.call_soon)(begin)
        try:
            while owner.thread is None and self._reports.empty():
                owner.run_until_stopped()
            value, error = self._reports.get()
        finally:
            task.thread, task.wake, task.coroutine = thread, wake, None
        if error is None:
            return value
        try:
            raise error
        finally:
            del error  # Its traceback refers to this frame, which would make a cycle.

    # On the loop

    def start(self, awaitable: Awaitable[Any]) -> None:
        self._task = self._owner.loop.create_task(self._execute(awaitable))
        self._task.add_done_callback(self._report_if_cancelled)

    def _report_if_cancelled(self, task: asyncio.Task[None]) -> None:
        """Other code on the loop can cancel it before its first step."""
        if task.cancelled():
            self.report(None, asyncio.CancelledError())

    def report(self, value: Any, error: BaseException | None = None) -> None:
        self._reports.put((value, error))
        if self._owner.thread is None:
            self._owner.loop.stop()

    async def _execute(self, awaitable: Awaitable[Any]) -> None:
        try:
            self.report(await awaitable)
        except BaseException as error:
            self.report(None, error)
