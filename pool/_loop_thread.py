"""The thread and event loop on which an `Executor`'s pool runs."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import cast

from ._future import FutureCall
from ._pool import Pool
from .events import TaskStarted

_running: set[LoopThread] = set()


class LoopThread:
    """Starts the pool, and ends with it."""

    def __init__(self, pool: Pool) -> None:
        self.pid = os.getpid()
        # Held to check `stopped` and post a task, so that none arrives after the stop.
        self.accepting = threading.RLock()
        self.stopped = self.is_open = False
        self._opened: Future[None] = Future()
        self._pool = pool
        self._inbox: deque[FutureCall | Callable[[], object]] = deque()
        self._wake_due = False
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._main, name="glasspool-executor", daemon=True)

    def start(self) -> None:
        _running.add(self)
        self._thread.start()

    def wait_until_open(self) -> None:
        """Raises if the pool could not even begin to start."""
        if not self.is_current():
            self._opened.result()
            self.is_open = True

    def _main(self) -> None:
        unsubscribe = self._pool.on("task:started", self._started)
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        finally:
            unsubscribe()
            _running.discard(self)

    async def _serve(self) -> None:
        try:
            self._driver = self._pool._open()
        except BaseException as error:
            self._opened.set_exception(error)
            return
        self._opened.set_result(None)
        await self._stopping.wait()
        await self._pool.close()

    def _started(self, event: TaskStarted) -> None:
        if call := self._driver.scheduler.unfinished.get(event.task_id):
            cast(FutureCall, call).set_running()

    # From any thread

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def post(self, work: FutureCall | Callable[[], object]) -> None:
        self._inbox.append(work)
        if not self._wake_due:
            self._wake_due = True
            try:
                self._loop.call_soon_threadsafe(self._drain)
            except RuntimeError:
                return  # The pool has closed, so nothing is left to act on.

    def wait_until_ready(self) -> Future[None]:
        self.refuse_to_block()
        return asyncio.run_coroutine_threadsafe(self._driver.wait_until_ready(), self._loop)

    def refuse_to_block(self) -> None:
        if self.is_current():
            raise RuntimeError(
                "A listener or callback runs on the executor's own thread, so it cannot wait "
                "for the executor. Use submit(), or shutdown(wait=False)."
            )

    def stop(self, *, cancel_futures: bool = False, destroy: bool = False) -> None:
        def stop() -> None:
            if cancel_futures:
                for call in reversed(list(self._driver.scheduler.unfinished.values())):
                    self.withdraw(cast(FutureCall, call))
            self._driver.close(at_once=destroy)
            self._stopping.set()

        if self.pid == os.getpid():
            with self.accepting:
                self.stopped = True
                self.post(stop)

    def join(self) -> None:
        self.refuse_to_block()
        try:
            self._thread.join()
        except KeyboardInterrupt:
            self.stop(destroy=True)
            raise

    def interrupt(self, call: FutureCall) -> None:
        """Cancel the task even if it is running."""

        def cancel() -> None:
            if not self.withdraw(call):
                self._driver.scheduler.cancel(call, monotonic())

        self.post(cancel)

    # On the loop

    def withdraw(self, call: FutureCall) -> bool:
        if self._driver.scheduler.withdraw(call, monotonic()):
            call.withdrawn = True
        self._loop.call_soon(self._driver.settle)
        return call.withdrawn

    def _drain(self) -> None:
        self._wake_due = False
        if self._opened.exception():
            return
        inbox, scheduler = self._inbox, self._driver.scheduler
        count = min(len(inbox), 256)
        for _ in range(count):
            work = inbox.popleft()
            if isinstance(work, FutureCall):
                scheduler.submit(work, monotonic())
            else:
                work()
        self._driver.settle(burst=count > 1)
        if inbox:
            # In slices, so that workers are served while a large batch is being submitted.
            self._wake_due = True
            self._loop.call_soon(self._drain)


def _finish_at_exit() -> None:
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    threads = [thread for thread in list(_running) if thread.pid == os.getpid()]
    for thread in threads:
        thread.stop(destroy=interrupted and not hasattr(sys, "ps1"))
    for thread in threads:
        thread.join()


# Unlike atexit, this runs while threads can still be started, which a respawn needs.
threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
