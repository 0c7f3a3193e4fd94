"""Acts on a module when it is imported, so that a worker loads nothing that its tasks do not."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_callbacks: dict[str, dict[Callable[[Any], object], None]] = {}


def after_import(name: str, callback: Callable[[Any], object]) -> None:
    """Call with this module: now, or as soon as it has been imported."""
    if name in sys.modules:
        # Importing waits for any other thread that is half-way through it.
        __import__(name)
        callback(sys.modules[name])
    else:
        _callbacks.setdefault(name, {})[callback] = None


def spec_with_callbacks(name: str, path: Any) -> Any:
    """For an import finder to return. None unless a callback waits for the module."""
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


class CallbackFinder:
    """Runs the callbacks of modules that are imported in its block, where no other finder does."""

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        return spec_with_callbacks(name, path)
