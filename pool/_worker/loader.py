"""Loads what a worker runs: the pool's module, the script, the initializer, and each task."""

from __future__ import annotations

import os
import sys

from .._errors import UnknownTaskError, advise_on_django
from .._in_worker import RunningTask, loading, registry
from .._pickling.members import members_of
from .._scripts.record import MAIN, cannot_cross
from .._scripts.settings import apply_settings, apply_to_this_thread
from .._scripts.store import store
from .._transport.codec import Packer, loads
from .imports import import_module
from .preload import import_preloaded, preloaded
from .random_streams import RandomStreams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from functools import partial
    from typing import Any

    from .control import Control
else:
    from _functools import partial  # functools itself is slow to import.

_MAX_CACHED = 1024
_QUICK_UPDATE = 1 << 14  # A longer update of the script's objects is not counted as run time.


class Loader:
    def __init__(self, control: Control, local: bool) -> None:
        self.packer = Packer(local, store.reducers)
        self._control = control
        self._cache: dict[bytes, Callable[..., Any]] = {}

    def start(self, to_load: dict[str, Any], initialize: Callable[..., None]) -> object:
        """Returns the names that the initializer has assigned, for the pool's `Packing`."""
        self._streams = RandomStreams(to_load["number"], to_load["seeds"])
        for fd in to_load.get("inherited_fds", ()):
            os.set_inheritable(fd, False)
        token = loading.set(True)
        if not preloaded.names:
            apply_settings(to_load["settings"])
            if plan := to_load["preload"]:
                for name in plan["names"]:
                    import_preloaded(plan, name)
        if module := to_load["module"]:
            import_module(module, to_load["module_is_file"])
        if to_load["variables"]:
            store.pending.append(to_load["variables"])
            store.apply_pending()
        if to_load["runs_top_level"]:
            store.get_whole(MAIN)
        target, args = loads(to_load["initializer"]) if to_load["initializer"] else (None, ())
        fn = target and self.resolve(target)
        loading.reset(token)
        self._streams.separate()
        if fn is not None:
            before = _names_and_values()
            initialize(fn, args)
            _pin(before, *to_load["assigned"])
            self._streams.accept_seeds()
        return store.pinned

    def load(self, task: RunningTask, payload: Any) -> tuple[Callable[..., Any], Any, object]:
        """A task's callable, arguments and telemetry context."""
        modules, top_level = len(sys.modules), store.top_level
        if store.pending:
            if sum(map(len, store.pending.copy())) > _QUICK_UPDATE or not store.has_main:
                self._control.pause(task)
            task.part = "callable"
            store.apply_pending()
            task.part = "argument"
        args, context, target = loads(payload) if isinstance(payload, bytes) else payload.load()
        task.part = "callable"
        fn = self.resolve(target)
        task.target = target if type(target) is str else fn
        if context:
            task.context = context
        if len(sys.modules) != modules or store.top_level is not top_level:
            self._streams.separate()
        apply_to_this_thread()
        return fn, args, context

    def explain(self, error: BaseException) -> BaseException | None:
        """A clearer error, if the task raised this one because the worker lacks a script's name."""
        if isinstance(error, NameError) and error.name in store.unavailable:
            own = cannot_cross(repr(error.name), store.unavailable[error.name])
            own.__cause__ = error
            return own
        if isinstance(error, AttributeError) and error.name in store.set_up_names:
            error.add_note(
                f"The script's top level may have set up {error.name!r}, but workers run that only "
                'if the pool is used under `if __name__ == "__main__":`. In a notebook, do the '
                "set-up in the pool's initializer."
            )
        advise_on_django(error)
        return None

    def resolve(self, target: Any) -> Any:
        """The callable, from its pickle, its token, a pair holding it, or its registered name."""
        if type(target) is bytes:
            if (fn := self._cache.get(target)) is None:
                if len(self._cache) >= _MAX_CACHED:
                    self._cache.clear()
                fn = self._cache[target] = loads(target)
            return fn
        if type(target) is int:
            return store.get_whole(target)
        if type(target) is list:
            args, keywords, inner = target
            return partial(self.resolve(inner), *args, **keywords)
        if type(target) is tuple:
            return target[1]
        if target not in registry:
            known = tuple(sorted(registry))
            raise UnknownTaskError(
                f"No task is registered as {target[:200]!r}. Known names: "
                f"{', '.join(known) or 'none'}. Names come from the @register functions of the "
                "module that is given as module=.",
                name=target[:200],
                known=known,
            )
        return registry[target]


def _names_and_values() -> dict[tuple[int, Any], object]:
    return {
        (token, name): value
        for token, owner in store.owners().items()
        for name, value in members_of(owner).items()
        if not name.startswith("__")
    }


def _pin(before: dict[Any, object], assigned: set[Any], attributes: set[str]) -> None:
    """Note the script's names that the initializer assigned, even to the values that they had."""
    store.pinned |= assigned
    classes = {token for token, owner in store.owners().items() if isinstance(owner, type)}
    for key, value in _names_and_values().items():
        named = key[0] in classes and key[1] in attributes
        if named or key not in before or before[key] is not value:
            store.pinned.add(key)
