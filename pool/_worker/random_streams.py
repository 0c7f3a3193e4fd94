"""Keeps workers from drawing the same random numbers when the code that they load has a seed."""

from __future__ import annotations

import sys

from .._pickling.generators import branch, generator_types, module_generators
from .._pickling.members import search
from .._pickling.reducers import is_installed
from .._scripts.store import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Streams:
    """The program's first worker keeps its seeds, so that a seeded run on one worker repeats."""

    def __init__(self, worker_number: int) -> None:
        self._number = worker_number
        self._modules = set(sys.modules)
        self._states: list[str] = []

    def accept_seeds(self) -> None:
        """Call after the initializer, which may have seeded this worker on purpose."""
        self._states = list(map(_state, module_generators()))

    def separate(self) -> None:
        """Call after modules, or the script's top level, have been loaded."""
        if not self._number:
            return
        modules = sys.modules.copy()
        new, self._modules = modules.keys() - self._modules, set(modules)
        namespaces = [vars(modules[name]) for name in new if _is_the_programs(modules[name])]
        if "__mp_main__" in new:
            namespaces.append(store.top_level)
        if not (namespaces and (kinds := generator_types())):
            return
        of_modules = module_generators()
        roots = [value for namespace in namespaces for value in list(namespace.values())]
        roots += [v for root in roots if isinstance(root, type) for v in vars(root).values()]
        found = search(roots, lambda obj: issubclass(type(obj), kinds))
        generators = {id(generator): generator for generator in (*of_modules, *found)}
        for generator in generators.values():
            # A copy from the parent has a stream of its own already.
            is_copy = any(generator is obj for obj in store.objects.values())
            is_own = any(generator is own for own in of_modules)
            if (_state(generator) not in self._states) if is_own else not is_copy:
                branch(generator, 0, self._number)


def _is_the_programs(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and not is_installed(file)


def _state(generator: Any) -> str:
    if hasattr(generator, "getstate"):
        return repr(generator.getstate())
    return repr(generator.get_state(legacy=False))
