"""The thread and event loop on which an `Executor`'s pool runs."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import Context
from typing import Any, TypeVar

from .._engine import readers
from .._engine.call import Call
from .._engine.task_list import abort_task, unfinished
from .._loops.inbox import Inbox
from .._loops.loop import Callback
from .._platform import greenlets
from .pool import Pool

T = TypeVar("T")

# Taken from the inbox at a time, so that workers are served while a large batch is submitted.
_MAX_PER_TURN = 256
# The longest wait for the loop to answer, since a callback may be waiting for its caller's lock.
ANSWER_WAIT = 1.0

_running: set[LoopThread] = set()


class PostedCall(Call):
    """A call that another thread has made, and may take back."""

    withdrawn = False  # It will never start, and its future is or will be cancelled.


class LoopThread:
    """Starts the pool, and ends with it."""

    def __init__(self, pool: Pool) -> None:
        self.pid = os.getpid()
        # Held to check `stopped` and post a task, so that none arrives after the stop.
        self.accepting = threading.RLock()
        self.stopped = self.is_open = False
        self._opened: Future[None] = Future()
        self._ended: Future[None] = Future()
        self._pool = pool
        self._is_serving = False
        # For each unfinished map, the function that cancels the items it has not yet submitted.
        self.unfinished_maps: set[Callback] = set()
        self._spawned: set[Future[Any]] = set()
        self.streams: dict[Call, threading.Thread] = {}  # The open ones, and who last read each.
        self._inbox: Inbox[Call | Callback] = Inbox(self._schedule, self._drain)
        self.post = self._inbox.post
        # An empty context, so that listeners and callbacks see no request's variables.
        self._context = Context()
        self._loop = Context().run(greenlets.new_event_loop)
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._main, name="glasspool-executor", daemon=True)

    def start(self) -> None:
        _running.add(self)
        try:
            Context().run(self._thread.start)
        except RuntimeError as error:
            self._opened.set_exception(error)
            self._loop.close()
            self._end()

    def wait_until_open(self) -> None:
        """Raises if the pool could not even begin to start."""
        if not self.is_current():
            self._opened.result()
            self.is_open = True

    def _main(self) -> None:
        try:
            with (
                greenlets.private_event_loop(),
                asyncio.Runner(loop_factory=lambda: self._loop) as runner,
            ):
                runner.run(self._serve())
        finally:
            self._end()

    def _end(self) -> None:
        self.stopped = True
        _running.discard(self)
        self._ended.set_result(None)

    async def _serve(self) -> None:
        try:
            self.driver = self._pool._core.open()
        except BaseException as error:
            self._opened.set_exception(error)
            return
        self._is_serving = True
        self._opened.set_result(None)
        self._drain()
        await self._stopping.wait()
        await self._pool.close()
        # Or the loop's end would cancel them, and hide their `PoolClosedError`.
        spawned = map(asyncio.wrap_future, self._spawned.copy())
        await asyncio.gather(*spawned, return_exceptions=True)

    # From any thread

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _schedule(self, callback: Callback) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, context=self._context)
        except RuntimeError:
            return  # The pool has closed, so nothing is left to act on.

    def spawn(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Run `work` on the loop. Call it under `accepting`."""
        self.refuse_to_block()
        future = Context().run(asyncio.run_coroutine_threadsafe, work(), self._loop)
        self._spawned.add(future)
        future.add_done_callback(self._spawned.discard)
        return future

    def wait_for(self, answer: Future[Any]) -> bool:
        """Wait until the loop has given the answer. Returns false if the loop ended first."""
        wait([answer, self._ended], return_when=FIRST_COMPLETED)
        return answer.done()

    def inspect(self, look: Callable[[Pool], Coroutine[Any, Any, T]], if_ended: T) -> T:
        """Also answers during a shutdown, which a stuck task may be holding up."""
        self.refuse_to_block()
        answer: Future[T] = Future()
        cancels: list[Callback] = []

        async def ask() -> None:
            try:
                answer.set_result(if_ended if self.driver.ended else await look(self._pool))
            except Exception as error:
                answer.set_exception(error)

        def begin() -> None:
            if not self.driver.ended:
                self._spawned.add(finished := Future[None]())
                finished.add_done_callback(self._spawned.discard)
                cancels.append(self.driver.loop.spawn(ask, then=lambda: finished.set_result(None)))

        self.post(begin)
        try:
            return answer.result() if self.wait_for(answer) else if_ended
        except KeyboardInterrupt:
            self.post(lambda: [cancel() for cancel in cancels])
            raise

    def refuse_to_block(self) -> None:
        if self.is_current():
            raise RuntimeError(
                "A listener or callback runs on the executor's own thread, so it cannot wait "
                "for the executor. Use submit(), or shutdown(wait=False)."
            )

    def stop(self, *, cancel_futures: bool = False, destroy: bool = False) -> None:
        inside = readers.inside.get()

        def stop() -> None:
            if cancel_futures:
                for cancel_unsent in list(self.unfinished_maps):
                    cancel_unsent()
                self.withdraw(None)
            self.driver.close(at_once=destroy, inside=inside)
            self._stopping.set()

        if self.pid == os.getpid():
            with self.accepting:
                self.stopped = True
                self.post(stop)

    def join(self) -> None:
        self.refuse_to_block()
        try:
            # Before Python 3.13, a thread whose join is interrupted is wrongly marked as ended.
            self._ended.result()
        except KeyboardInterrupt:
            self.stop(cancel_futures=True, destroy=True)
            raise
        if self._thread.is_alive():
            self._thread.join()

    def withdraw_soon(self, calls: Sequence[Call]) -> None:
        self.post(functools.partial(self.withdraw, calls))

    def interrupt(self, call: Call) -> None:
        """Cancel the task even if it is running."""
        self.post(lambda: self.driver.cancel_calls(call))

    def arriving(self) -> list[Call]:
        """The calls that have been posted, and that the scheduler may not have yet."""
        while True:
            with contextlib.suppress(RuntimeError):  # With no GIL, it can change during the copy.
                posted = list(self._inbox)
                return [call for call in posted if isinstance(call, Call)]

    def abort(self, task_id: int) -> bool:
        is_arriving = any(call.id == task_id for call in self.arriving())
        driver = self._pool._core.driver
        if task_id in unfinished(driver):
            if self.is_current():
                return abort_task(driver, task_id)
        elif not is_arriving:
            return False
        answer: Future[bool] = Future()
        self.post(lambda: answer.set_result(abort_task(self.driver, task_id)))
        try:
            return answer.result(0 if self.is_current() else ANSWER_WAIT)
        except TimeoutError:
            return True  # The loop will get to it.

    # On the loop

    def withdraw(self, calls: Sequence[Call] | None) -> None:
        """Cancel those of the calls, or of all calls, that have not started."""
        for call in self.driver.withdraw(calls):
            if isinstance(call, PostedCall):
                call.withdrawn = True

    def _drain(self) -> None:
        if not self._is_serving:
            return
        inbox, submit = self._inbox, self.driver.submit
        count = min(len(inbox), _MAX_PER_TURN)
        for _ in range(count):
            work = inbox[0]
            try:
                if isinstance(work, Call):
                    submit(work, count > 1)
                else:
                    work()
            finally:
                inbox.popleft()  # Only now, so that a call is always here or with the scheduler.
        if inbox:
            inbox.wake()
        elif count == 1 and isinstance(work, Call) and self.driver.is_worth_spinning_for(work):
            self.driver.spin_for(work)


def _finish_at_exit() -> None:
    error = getattr(sys, "last_value", None)
    interrupted = isinstance(error, KeyboardInterrupt) and not hasattr(sys, "ps1")
    threads = [thread for thread in list(_running) if thread.pid == os.getpid()]
    for thread in threads:
        for stream, reader in thread.streams.copy().items():
            # Nobody may ever read on, and the stream would keep the program from ending.
            if reader is threading.main_thread() or reader.daemon or not reader.is_alive():
                thread.interrupt(stream)
        thread.stop(cancel_futures=interrupted, destroy=interrupted)
    for thread in threads:
        thread.join()


# This runs before any atexit handler can tear down what tasks and listeners use.
with contextlib.suppress(RuntimeError):
    threading._register_atexit(_finish_at_exit)  # type: ignore[attr-defined]
# For an executor that a thread starts after the main one has ended.
atexit.register(_finish_at_exit)
