"""Runs the worker modules of the pool's hooks. Imported only if a hook has one."""

from __future__ import annotations

from .._in_worker import current_task, process
from .._platform.import_hooks import after_import
from .._transport import wire
from .._transport.codec import dumps, loads
from .imports import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .._pickling.reducers import Reducers
    from .control import Control

_MAX_ERROR_SIZE = 256_000  # Pickled. An exception may hold all of the input that it is about.


class View:
    """The `hooks.WorkerView` of one module."""

    after_import = staticmethod(after_import)

    def __init__(self, module: str, control: Control, reducers: Reducers) -> None:
        self._module, self._control, self._reducers = module, control, reducers

    def send(self, record: object) -> None:
        if process.is_worker:  # A process that a task forks must not write to the pool.
            task, body = current_task(), dumps((self._module, record), 5)
            self._control.send_off_clock(wire.RECORD, task.id if task else 0, body)

    def portable(self, error: BaseException) -> object:
        from .._pickling.exceptions import portable

        return portable(error, self._reducers, _MAX_ERROR_SIZE)

    def task_data(self) -> dict[str, Any] | None:
        task = current_task()
        return vars(task).setdefault(f"hook {self._module}", {}) if task else None

    def task_labels(self) -> dict[str, str]:
        task = current_task()
        return task.labels() if task else {}


class WorkerHooks:
    def __init__(self, control: Control, reducers: Reducers) -> None:
        self._control, self._reducers = control, reducers
        self._modules: dict[str, Any] = {}
        self._clean_ups: list[Any] = []

    def configure(self, settings: dict[str, bytes | None]) -> None:
        for name, pickled in settings.items():
            if pickled or name in self._modules:
                module = self._modules[name] = import_module(name, False)
                module.configure(
                    pickled and loads(pickled), View(name, self._control, self._reducers)
                )
        self._clean_ups = [m.clean_up for m in self._modules.values() if hasattr(m, "clean_up")]

    def scope(self, contexts: dict[str, object]) -> Any:
        """Enters each module's scope, and returns a context manager that leaves them."""
        from contextlib import ExitStack

        with ExitStack() as stack:
            for name, context in contexts.items():
                # A hook that was detached while the task waited is unknown to a new worker.
                if scope := getattr(self._modules.get(name), "scope", None):
                    stack.enter_context(scope(context))
            return stack.pop_all()

    def clean_up(self) -> None:
        for clean_up in self._clean_ups:
            clean_up()

    def close(self) -> None:
        for module in self._modules.values():
            getattr(module, "close", bool)()
