"""Threads for `concurrency` above 1. The pool bounds the tasks, so nothing is bounded here."""

from __future__ import annotations

import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

from .process import on_crash_dump

_MAX_DUMPED_THREADS = 100
_starting = threading.Lock()


def start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    """Start a thread without costing a crash its stack.

    A dump of all threads, which helps if a native one crashes, runs from the newest. It stops at
    its limit, or at a thread that has not begun. In those cases, dump only the one that crashes.
    """

    def run() -> None:
        # Python will not wait for it, but threads that tasks start must not inherit that.
        thread._daemonic = False  # type: ignore[attr-defined]
        target()

    thread = threading.Thread(target=run, name=name, daemon=True)
    with _starting:
        on_crash_dump(all_threads=False)
        contextvars.Context().run(thread.start)  # With no GIL, it would inherit the starter's.
        on_crash_dump(all_threads=threading.active_count() < _MAX_DUMPED_THREADS)
    return thread


class Threads:
    def __init__(self, target: Callable[..., None]) -> None:
        self._target = target
        self._work: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._count = 0

    def run(self, *args: Any) -> None:
        self._work.put(args)
        if not self._idle.acquire(blocking=False):
            # The copy carries context variables that the initializer set.
            context = contextvars.copy_context()
            start_thread(lambda: context.run(self._serve), "glasspool-task")
            self._count += 1

    def wait_until_idle(self) -> None:
        for _ in range(self._count):
            self._idle.acquire()
        self._idle = threading.Semaphore(self._count)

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
