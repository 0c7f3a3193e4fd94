"""A worker's hooks on the import system."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from _weakref import ref
from time import monotonic

from .._in_worker import current_task, process
from .._platform.import_hooks import spec_with_callbacks
from .._transport import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Channel
    from .control import Control

_WORTH_REPORTING = 0.02  # Seconds that an import took.
# A module of glasspool's is part of a worker's runtime if its name has one of these parts.
_RUNTIME_PARTS = {"_worker", "_pickling", "_scripts", "in_worker"}
# The program's own modules import these, so they are reported from within another import too.
_SHARED = {"asyncio"} | {
    f"glasspool._api.{name}" for name in ("pool", "executor", "internals", "executor_internals")
}


def share_imports_between_threads(watch: ImportWatch) -> None:
    """Make imports safe for tasks that run in several threads at once.

    Python lets one thread import `package.module` while another is still running `package`, and
    the two can leave each other half-imported for good. So a task waits for the package first.
    """
    bootstrap: Any = sys.modules["_frozen_importlib"]
    find_and_load, lock_of = bootstrap._find_and_load, bootstrap._get_module_lock

    def find_and_load_in_order(name: str, *args: Any, **keywords: Any) -> Any:
        task = current_task()
        # Not in a thread that a package starts, which the package may be waiting for.
        if "." in name and task is not None and task.thread == get_ident():
            __import__(name.rpartition(".")[0])
        return find_and_load(name, *args, **keywords)

    def lock_of_module(name: str) -> Any:
        watch.pause_loading_task()  # It may be about to wait for another thread's import.
        return lock_of(name)

    bootstrap._find_and_load, bootstrap._get_module_lock = find_and_load_in_order, lock_of_module


class ImportWatch:
    """An import finder. It stops a loading task's clock, runs callbacks, and reports imports.

    The pool has the template import the parts of the runtime that a worker reports, and advises
    `preload` for slow modules.
    """

    def __init__(self, control: Control, channel: Channel) -> None:
        self._control, self._channel = control, channel
        self._locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
        self._outermost: object = None

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        self.pause_loading_task()
        if name in _SHARED:
            self._report(name, 0)
        # Python frees a module's lock when its import ends. Wrapping the import to time it would
        # instead add frames to tracebacks, and mislead warnings that count them.
        if self._outermost is None and (lock := self._locks.get(name, bool)()):
            began = monotonic()
            self._outermost = ref(lock, lambda _: self._imported(name, monotonic() - began))
        return spec_with_callbacks(name, path)

    def _imported(self, name: str, seconds: float) -> None:
        self._outermost = None
        package, *parts = name.split(".")
        wanted = _RUNTIME_PARTS & {*parts} if package == "glasspool" else seconds > _WORTH_REPORTING
        if wanted and name in sys.modules:
            self._report(name, seconds)

    def _report(self, name: str, seconds: float) -> None:
        if process.is_worker:
            self._channel.send(wire.IMPORTED, 0, name.encode(errors="replace"), run_time=seconds)

    def pause_loading_task(self) -> None:
        task = current_task()
        if task is not None and task.loading and task.thread == get_ident() and process.is_worker:
            self._control.pause(task)


def import_module(module: str, is_file: bool) -> Any:
    if not is_file:
        __import__(module)
        return sys.modules[module]
    import importlib.machinery
    import importlib.util

    folder, filename = os.path.split(module)
    name = os.path.splitext(filename)[0]
    sys.path.insert(0, folder)
    loader = importlib.machinery.SourceFileLoader(name, module)
    spec = importlib.util.spec_from_file_location(name, module, loader=loader)
    assert spec is not None
    loaded = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, loaded)
    loader.exec_module(loaded)
    return loaded
