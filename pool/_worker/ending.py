"""A planned exit. Python itself waits for threads, runs exit handlers and finalizes objects."""

from __future__ import annotations

import atexit
import io
import os
import stat
import sys
from _thread import allocate_lock, start_new_thread

from .._in_worker import process
from .._scripts.store import store
from .._transport import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .channel import Channel

_REPORT_EVERY = 0.25
_BUFFERED = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
_COMPRESSED = ("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile")


class Ending:
    """Tells the pool what the exit is waiting for. The pool logs that if it kills the worker."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._holders: tuple[object, ...] = ()
        self._cleaning_up = True
        self._reporting, self._reported = allocate_lock(), allocate_lock()
        atexit.register(self._finish)  # Before any other, so that it runs last.

    def begin(self, clean_up: Callable[[], None], *holders: object) -> None:
        """`holders` are the runtime's objects that refer to tasks' code or values."""
        self._holders = holders
        self._channel.send(wire.EXITING)
        self._reporting.acquire()
        self._reported.acquire()
        try:
            start_new_thread(self._report, ())
        except RuntimeError:  # The system has no thread to spare.
            self._reported.release()
        try:
            clean_up()
        finally:
            self._cleaning_up = False
            if _awaited_threads():
                _save_files(final=False)  # The worker may be killed before those threads end.

    def _report(self) -> None:
        last = ""
        while not self._reporting.acquire(timeout=_REPORT_EVERY):
            if self._cleaning_up:
                text = "the initializer's clean-up"
            else:
                text = ", ".join(_awaited_threads()) or "an atexit handler, or a child process"
            if text != last:
                self._channel.send(wire.EXITING, 0, text.encode(errors="replace"))
                last = text
        if last:
            self._channel.send(wire.EXITING)
        self._reported.release()

    def _finish(self) -> None:
        if process.is_worker and self._reporting.locked():
            _save_files(final=True)
            _drop_references(self._holders)
            self._reporting.release()
            self._reported.acquire()


def _awaited_threads() -> list[str]:
    if (threading := sys.modules.get("threading")) is None:
        return []
    main = threading.main_thread()
    names = [
        thread.name for thread in threading.enumerate() if not thread.daemon and thread != main
    ]
    return [f"thread {name!r}" for name in names if not name.startswith("glasspool-")]


def _save_files(*, final: bool) -> None:
    """Python skips files that a daemon thread holds, and may close a file before its wrapper."""
    import gc

    # By id, since a class with a metaclass need not be hashable.
    methods = dict.fromkeys(map(id, _BUFFERED), "flush")
    for module, name in _COMPRESSED if final else ():
        if kind := getattr(sys.modules.get(module), name, None):
            methods[id(kind)] = "close"  # A compressed file is unreadable until it is closed.
    files: list[Any] = [item for item in gc.get_objects() if id(type(item)) in methods]
    # Every flush, then every close, then a flush of what the closes wrote.
    files.sort(key=lambda file: methods[id(type(file))] == "close")
    for file in [*files, *files]:
        try:
            # Writing to a pipe or a socket could wait for ever.
            if file.writable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                getattr(file, methods[id(type(file))])()
        except Exception:
            continue


def _drop_references(holders: tuple[object, ...]) -> None:
    """Python never finalizes what a daemon thread can reach, and ours reach all of the runtime.

    So empty its tables: the annotated containers at the top of each module.
    """
    process.state = None
    store.clear()
    for holder in holders:
        vars(holder).clear()
    for name, module in list(sys.modules.items()):
        if name.startswith("glasspool."):
            for table in map(vars(module).get, getattr(module, "__annotations__", ())):
                if isinstance(table, dict | list | set):
                    table.clear()
