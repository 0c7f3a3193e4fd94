"""Loads what a worker runs: the pool's module, the initializer, and each task."""

from __future__ import annotations

import os
import sys

from .. import _namespace
from .._codec import Packer, loads
from .._errors import UnknownTaskError
from .._in_worker import loading, registry
from .._namespace import pinned

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .control import Control
    from .job import Job

_MAX_CACHED = 1024


class Loader:
    def __init__(self, control: Control, local: bool) -> None:
        self.packer = Packer(local)
        self._control = control
        self._cache: dict[bytes, tuple[Callable[..., Any], dict[str, Any]]] = {}

    def start(self, to_load: dict[str, Any], initialize: Callable[..., None]) -> object:
        """Returns what the pool's `Packing` must know of a ready worker."""
        token = loading.set(True)
        if module := to_load["module"]:
            import_module(module, to_load["module_is_file"])
        initializer = to_load["initializer"] and loads(to_load["initializer"])
        loading.reset(token)
        if initializer:
            fn = self.resolve(initializer[0])
            pin_changed_globals = _namespace.watch_globals(fn)
            initialize(fn, initializer[1])
            pin_changed_globals()
        return pinned

    def receive(self, body: bytes) -> None:
        """Keep a VARIABLES frame for the next task to apply."""

    def load(self, job: Job, message: Any) -> tuple[Callable[..., Any], Any, object]:
        """A task's callable, arguments and telemetry context."""
        args, context, target = loads(message) if isinstance(message, bytes) else message.load()
        job.part = "callable"
        return self.resolve(target), args, context

    def explain(self, error: BaseException) -> BaseException | None:
        """The pool's own error, if the task raised this for want of something from the script."""
        return None

    def resolve(self, target: Any) -> Any:
        if type(target) is bytes:
            try:
                fn, bindings = self._cache[target]
            except KeyError:
                if len(self._cache) >= _MAX_CACHED:
                    self._cache.clear()
                fn, bindings = loads(target)
                bindings = {k: v for k, v in bindings.items() if (fn.__module__, k) not in pinned}
                self._cache[target] = fn, bindings
            if bindings:
                fn.__globals__.update(bindings)
            return fn
        if type(target) is tuple:
            return target[1]
        if target not in registry:
            known = tuple(sorted(registry))
            raise UnknownTaskError(
                f"No task is registered as {target[:200]!r}. Known names: "
                f"{', '.join(known) or 'none'}. Names come from the @register functions of the "
                "module given as Pool(module=...).",
                name=target[:200],
                known=known,
            )
        return registry[target]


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
