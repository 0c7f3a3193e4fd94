"""Threads for `concurrency` above 1. The pool bounds the tasks, so nothing is bounded here."""

from __future__ import annotations

import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any


class Threads:
    def __init__(self, target: Callable[..., None]) -> None:
        self._target = target
        self._work: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def run(self, *args: Any) -> None:
        self._work.put(args)
        if not self._idle.acquire(blocking=False):
            # The copy carries context variables that the initializer set.
            start = contextvars.copy_context().run
            threading.Thread(target=start, args=(self._serve,), daemon=True).start()

    def _serve(self) -> None:
        try:
            while True:
                self._target(*self._work.get())
                self._idle.release()
        except BaseException:
            # A task could not be answered. A crash tells its caller, who would wait for ever.
            try:
                sys.__excepthook__(*sys.exc_info())
            finally:
                os._exit(1)
