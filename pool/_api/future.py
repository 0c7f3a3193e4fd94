"""An `Executor`'s task, and the future that stands for it in other threads."""

from __future__ import annotations

import logging
import threading
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from .._lazy import public
from .loop_thread import ANSWER_WAIT, LoopThread, PostedCall

T = TypeVar("T")

_log = logging.getLogger("glasspool")


class FutureCall(PostedCall):
    packing = False

    def __init__(self, thread: LoopThread) -> None:
        super().__init__()
        self.future: TaskFuture[Any] = TaskFuture(self, thread)

    def may_start(self) -> bool:
        with self.future._condition:
            self.packing = True
            return not self.withdrawn

    def deliver(self) -> None:
        future, value = self.future, self.value
        self.value = None
        try:
            if self.outcome == "ok":
                future.set_result(value)
                return
            if self.withdrawn:
                Future.cancel(future)
            if future.set_running_or_notify_cancel():
                future.set_exception(CancelledError() if value is None else value)
        except BaseException:
            # A future lets the likes of SystemExit through, which would end the loop's thread.
            _log.exception("A callback of %r raised", future)
        finally:
            future._call = None


@public
class TaskFuture(Future[T]):
    """The `concurrent.futures.Future` that `Executor.submit` returns.

    `cancel()` works until the task starts. To stop a running task, use `Executor.abort`.

    Attributes:
        task_id: The task's number, as in events and `tasks()`.
    """

    task_id: int

    def __init__(self, call: FutureCall, thread: LoopThread) -> None:
        super().__init__()
        self._call: FutureCall | None = call
        self._thread = thread

    def running(self) -> bool:
        # Read from the task, which spares each task an event and a lock.
        call = self._call
        started = call is not None and call.worker is not None and not call.withdrawn
        return started and not self.done()

    def result(self, timeout: float | None = None) -> T:
        self._refuse_to_deadlock(timeout)
        try:
            return super().result(timeout)
        finally:
            del self  # Avoids a reference cycle through a raised error's traceback.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_to_deadlock(timeout)
        return super().exception(timeout)

    def _refuse_to_deadlock(self, timeout: float | None) -> None:
        if timeout is None and self._call is not None and not self.done():
            self._thread.refuse_to_block()

    def __repr__(self) -> str:
        text = super().__repr__()
        return text.replace("state=pending", "state=running") if self.running() else text

    def cancel(self) -> bool:
        with self._condition:
            call = self._call
            if call is None or self.running() or self.done():
                return self.cancelled()
            if not call.packing:
                call.withdrawn = True
        if call.withdrawn:
            self._thread.withdraw_soon([call])
        elif self._thread.is_current():
            self._thread.withdraw([call])
        else:
            self._ask_to_withdraw(call)
        return call.withdrawn and super().cancel()

    def _ask_to_withdraw(self, call: FutureCall) -> None:
        """Only the loop's thread knows whether a packed task can still be taken back."""
        answered = threading.Event()
        undecided = threading.Lock()  # Taken by the loop to act, or by this thread to give up.

        def withdraw() -> None:
            if undecided.acquire(blocking=False):
                self._thread.withdraw([call])
                answered.set()

        self._thread.post(withdraw)
        if not (answered.wait(ANSWER_WAIT) or undecided.acquire(blocking=False)):
            answered.wait()
