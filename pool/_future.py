"""An `Executor`'s task, and the future that stands for it in other threads."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any

from ._call import Call

if TYPE_CHECKING:
    from ._loop_thread import LoopThread

# The loop's thread may be in a callback that waits for a lock which the canceller holds.
_WITHDRAW_WAIT = 1.0


class FutureCall(Call):
    def __init__(self, thread: LoopThread) -> None:
        self.future = CallFuture(self, thread)
        self.packing = False
        self.withdrawn = False
        self.notified = False

    def may_start(self) -> bool:
        with self.future._condition:
            self.packing = True
            return not self.withdrawn

    def set_running(self) -> bool:
        """A future must be told this exactly once, even if it was cancelled."""
        if self.notified:
            return True
        self.notified = True
        return self.future.set_running_or_notify_cancel()

    def deliver(self) -> None:
        future, value = self.future, self.value
        future._call = self.value = None
        if self.withdrawn:
            Future.cancel(future)
        if self.set_running():
            if self.outcome == "ok":
                future.set_result(value)
            else:
                future.set_exception(CancelledError() if value is None else value)


class CallFuture(Future[Any]):
    """Can be cancelled for as long as its task has not started, even if it was handed ahead."""

    def __init__(self, call: FutureCall, thread: LoopThread) -> None:
        super().__init__()
        self._call: FutureCall | None = call
        self._thread = thread

    def cancel(self) -> bool:
        with self._condition:
            call = self._call
            if call is None or call.notified:
                return self.cancelled()
            if not call.packing:
                call.withdrawn = True
        self._withdraw(call)
        return call.withdrawn and super().cancel()

    def _withdraw(self, call: FutureCall) -> None:
        """Only the loop's thread knows whether a packed task can still be taken back."""
        thread, answered, asking = self._thread, threading.Event(), threading.Lock()

        def withdraw() -> None:
            if call.withdrawn or asking.acquire(blocking=False):
                thread.withdraw(call)
                answered.set()

        if thread.is_current():
            withdraw()
            return
        thread.post(withdraw)
        if not (call.withdrawn or answered.wait(_WITHDRAW_WAIT) or asking.acquire(blocking=False)):
            answered.wait()
