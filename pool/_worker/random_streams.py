"""Keeps workers from drawing the same random numbers if their code is seeded or preloaded."""

from __future__ import annotations

import sys
from itertools import islice

from .._pickling.generators import branch, generator_types, module_generators, state_digest
from .._pickling.members import search
from .._pickling.names import is_installed
from .._platform.import_hooks import after_import
from .._scripts.store import store
from .preload import preloaded


class RandomStreams:
    """The program's first worker keeps its seeds, so that a seeded run on one worker repeats."""

    def __init__(self, worker_number: int, seeds: dict[str, bytes]) -> None:
        self._number = worker_number
        self._seeds = seeds  # By module, the digest of a generator that the script has seeded.
        self._times_seeded = 0
        self._modules = set(_own_modules())
        self._top_level = store.top_level
        self._accepted: set[bytes] = set()
        preloaded.separate_streams(worker_number)
        for module in seeds:
            after_import(module, lambda loaded: self._follow_parents_seed(loaded.__name__))

    def _follow_parents_seed(self, module: str) -> None:
        """Derive a seed from the parent's state. A copy of it would draw the parent's numbers."""
        generator, seed = module_generators().get(module), self._seeds[module]
        if generator is not None and state_digest(generator) != seed:
            generator.seed(seed if hasattr(generator, "getstate") else list(seed))
            self._times_seeded += 1
            branch(generator, self._times_seeded, self._number)

    def accept_seeds(self) -> None:
        """Call after the initializer, which may have seeded this worker on purpose."""
        self._accepted = set(map(state_digest, module_generators().values()))

    def separate(self) -> None:
        """Call after modules, or the script's top level, have been loaded."""
        modules = _own_modules()
        new, self._modules = modules.keys() - self._modules, set(modules)
        namespaces = [vars(modules[name]) for name in new if _is_user_code(modules[name])]
        if store.top_level is not self._top_level:
            self._top_level = store.top_level
            namespaces.append(store.top_level)
            for module in self._seeds:  # The guarded block may have seeded it again.
                self._follow_parents_seed(module)
        if not (self._number and namespaces and (kinds := generator_types())):
            return
        of_modules = list(module_generators().values())
        roots = [value for namespace in namespaces for value in list(namespace.values())]
        roots += [v for root in roots if isinstance(root, type) for v in vars(root).values()]
        found = search(roots, lambda obj: issubclass(type(obj), kinds))
        generators = {id(generator): generator for generator in (*of_modules, *found)}
        for generator in generators.values():
            # A copy from the parent has a stream of its own already.
            is_copy = any(generator is obj for obj in store.objects.values())
            is_own = any(generator is own for own in of_modules)
            if (state_digest(generator) not in self._accepted) if is_own else not is_copy:
                branch(generator, 0, self._number)


def _own_modules() -> dict[str, object]:
    """Not the preloaded ones: in a fork, looking at a module copies the page that it is on."""
    count = max(len(sys.modules) - preloaded.module_count, 0)
    try:
        return dict(islice(reversed(sys.modules.items()), count))
    except RuntimeError:  # Another thread has imported one meanwhile.
        return _own_modules()


def _is_user_code(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and not is_installed(file)
