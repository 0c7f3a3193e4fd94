"""A worker's hooks on the import system."""

from __future__ import annotations

import sys
from _thread import get_ident

from .._in_worker import current_task, process
from .._platform.import_hooks import spec_with_callbacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .control import Control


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
    """An import finder. It stops the clock of a task that is being loaded, and runs callbacks."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        self.pause_loading_task()
        return spec_with_callbacks(name, path)

    def pause_loading_task(self) -> None:
        task = current_task()
        if task is not None and task.loading and task.thread == get_ident() and process.is_worker:
            self._control.pause(task)
