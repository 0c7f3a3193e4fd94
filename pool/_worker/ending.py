"""A planned exit. Python itself waits for threads, runs exit handlers and finalizes objects."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from _thread import allocate_lock, start_new_thread
from types import ModuleType

from .._in_worker import process
from .._platform import system
from .._scripts.store import store
from .._transport import wire
from .files import buffered_files, save_files
from .preload import preloaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from .channel import Channel

_REPORT_EVERY = 0.25
_last_steps: list[Callable[[], None]] = []

# Before any module can register a handler, so that this one runs last.
atexit.register(lambda: _last_steps and _last_steps.pop()())


class Ending:
    """Tells the pool what the exit is waiting for. The pool logs that if it kills the worker."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._holders: tuple[object, ...] = ()
        self._cleaning_up = True
        self._reporting, self._reported = allocate_lock(), allocate_lock()
        _last_steps.append(self._finish)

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


def exit_process() -> NoReturn:
    """As Python's own exit, but preloaded modules are not taken apart, which is slow in a fork."""
    if not preloaded.names:
        gc.unfreeze()  # Or Python would not finalize what the template's modules lead to.
        sys.exit()
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    if "__main__" not in preloaded.names:
        sys.modules["__main__"] = ModuleType("__main__")
    while len(sys.modules) > preloaded.module_count:
        sys.modules.popitem()
    gc.collect()
    system.flush_all_output()
    os._exit(0)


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
    save_files([*buffered_files(gc.get_objects()), *preloaded.files], final=final)


def _drop_references(holders: tuple[object, ...]) -> None:
    """Python never finalizes what a daemon thread can reach, and ours reach all of the runtime.

    So empty its tables: the annotated containers at the top of each module.
    """
    process.state = None
    store.clear()
    for holder in holders:
        vars(holder).clear()
    _empty_tables(sys.modules["glasspool"])


def _empty_tables(module: ModuleType) -> None:
    names = vars(module)
    tables: list[Any] = [names.get(name) for name in getattr(module, "__annotations__", ())]
    for table in tables:
        if type(table) in (dict, list, set):
            table.clear()
    # Not through sys.modules: in a fork, that would copy a page for each preloaded module.
    for value in list(names.values()) if "__path__" in names else ():
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{module.__name__}."):
            _empty_tables(value)
