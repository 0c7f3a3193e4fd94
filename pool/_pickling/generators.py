"""Random number generators, whose copies must not all give the same numbers."""

from __future__ import annotations

import sys

from .makers import imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The generators behind `random.random()` and `numpy.random.random()`, by the name of their type.
_OF_MODULES = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}
_MAX_COUNTED = 4096

# By id, with the generator itself, since NumPy's cannot be referred to weakly.
_copies: dict[int, tuple[object, int]] = {}


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def module_generators() -> dict[str, Any]:
    """Those of the modules that have been imported, by module."""
    found = {module: _loaded(module, name) for module, name in _OF_MODULES.values()}
    return {module: generator for module, generator in found.items() if generator is not None}


def state_digest(generator: Any) -> bytes:
    """Of a module's generator."""
    import hashlib
    import pickle

    state = generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)
    return hashlib.sha256(pickle.dumps(state, 5)).digest()


def reduce_own_generator(obj: object) -> Any:
    """A module's own generator crosses as a reference to the other side's. None for the rest."""
    place = _OF_MODULES.get(type(obj).__name__)
    return (imported, place) if place and obj is _loaded(*place) else None


def generator_types() -> tuple[type, ...]:
    numpy = [_loaded("numpy.random", name) for name in ("Generator", "RandomState", "BitGenerator")]
    return tuple(filter(None, [_loaded("random", "Random"), *numpy]))


def count_copy(generator: object) -> int:
    """How many copies this process has sent before, through any pool."""
    _, count = _copies.pop(id(generator), (None, 0))
    _copies[id(generator)] = generator, count + 1
    if len(_copies) > _MAX_COUNTED:
        del _copies[next(iter(_copies))]
    return count


def branch(generator: Any, *key: int) -> None:
    """Move to an independent stream, which depends only on the present state and the key."""
    if hasattr(generator, "getrandbits"):
        generator.seed(repr((generator.getrandbits(256), key)))
    elif hasattr(generator, "get_state"):
        generator.seed([*generator.randint(1 << 31, size=8), *key])
    else:
        bits = getattr(generator, "bit_generator", generator)
        # Not by setting its state, which would leave `spawn()` with the old seed.
        bits.__init__([*bits.random_raw(4).tolist(), *key])
