"""Hooks on the import system, which let a worker load nothing that its tasks do not."""

from __future__ import annotations

import sys
from _thread import get_ident

from .._in_worker import current_job, process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .control import Control

_callbacks: dict[str, dict[Callable[[Any], object], None]] = {}


def after_import(name: str, callback: Callable[[Any], object]) -> None:
    """Call with this module: now, or as soon as it has been imported."""
    if name in sys.modules:
        # Importing waits for any other thread that is half-way through it.
        callback(__import__(name, fromlist=["_"]))
    else:
        _callbacks.setdefault(name, {})[callback] = None


def import_packages_first() -> None:
    """For tasks that run in several threads at once.

    Python lets one thread import `package.module` while another is still running `package`, and
    the two can leave each other half-imported for good. So a task waits for the package first.
    """
    bootstrap: Any = sys.modules["_frozen_importlib"]
    find_and_load = bootstrap._find_and_load

    def find_and_load_in_order(name: str, *args: Any, **keywords: Any) -> Any:
        job = current_job()
        # Not in a thread that a package starts, which the package may be waiting for.
        if "." in name and job is not None and job.thread == get_ident():
            __import__(name.rpartition(".")[0])
        return find_and_load(name, *args, **keywords)

    bootstrap._find_and_load = find_and_load_in_order


class ImportWatch:
    """An import finder. It stops the clock of a task that is being loaded, and runs callbacks."""

    def __init__(self, control: Control) -> None:
        self._control = control

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        job = current_job()
        if job is not None and job.loading and job.thread == get_ident() and process.is_worker:
            self._control.pause(job)
        if name not in _callbacks:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_call(module: Any) -> None:
                execute(module)
                for callback in list(_callbacks[name]):
                    callback(module)

            spec.loader.exec_module = execute_and_call
        return spec
