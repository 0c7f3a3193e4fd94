"""Passes items from any thread to an event loop."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from .loop import Callback

T = TypeVar("T")


class Inbox(deque[T]):
    """Wakes the loop once for a whole burst of items.

    `schedule` asks the loop to run a callback. `read` then runs on the loop and takes items. If it
    leaves some for later, it calls `wake`.
    """

    def __init__(self, schedule: Callable[[Callback], object], read: Callback) -> None:
        self._schedule = schedule
        self._read = read
        self._is_scheduled = False

    def post(self, item: T) -> None:
        self.append(item)
        if not self._is_scheduled:
            self.wake()

    def wake(self) -> None:
        if not self._is_scheduled:
            try:
                self._is_scheduled = True
                self._schedule(self._run)
            except BaseException:
                self._is_scheduled = False  # Otherwise nothing would wake the loop after Ctrl-C.
                raise

    def _run(self) -> None:
        self._is_scheduled = False
        self._read()
