"""Runs `async def` tasks on the worker's one event loop."""

from __future__ import annotations

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import Any

from .job import Job


class EventLoop:
    """With concurrency 1 the loop runs in the task's thread, otherwise in a thread of its own."""

    def __init__(self, threaded: bool) -> None:
        self._loop = asyncio.new_event_loop()
        self._threaded = threaded
        if threaded:
            threading.Thread(target=self._serve, name="glasspool-loop", daemon=True).start()

    def _serve(self) -> None:
        self._loop.run_forever()

    def wait(self, awaitable: Awaitable[Any], job: Job) -> Any:
        outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        thread, wake = job.thread, job.wake
        coroutine = self._execute(awaitable, job, outcome)
        try:
            if self._threaded:
                asyncio.run_coroutine_threadsafe(coroutine, self._loop)
            else:
                self._loop.run_until_complete(coroutine)
            value, error = outcome.get()
        finally:
            job.thread, job.wake, job.coroutine = thread, wake, None
        if error is not None:
            raise error
        return value

    async def _execute(self, awaitable: Awaitable[Any], job: Job, outcome: Any) -> None:
        task = asyncio.current_task()
        assert task is not None

        def cancel_if_asked() -> None:
            if job.cancelled and not task.cancelling():
                task.cancel()

        job.thread = threading.get_ident()
        job.coroutine = task.get_coro()
        job.wake = lambda: self._loop.call_soon_threadsafe(cancel_if_asked)
        cancel_if_asked()
        # Caught here, since SystemExit from a task would otherwise stop the loop for all.
        try:
            outcome.put((await awaitable, None))
        except BaseException as error:
            outcome.put((None, error))

    def iterate(self, items: AsyncGenerator[Any, None], job: Job) -> Generator[Any, None, None]:
        try:
            while True:
                yield self.wait(anext(items), job)
        except StopAsyncIteration:
            return
        finally:
            if hasattr(items, "aclose"):
                self.wait(items.aclose(), Job(job.id))
