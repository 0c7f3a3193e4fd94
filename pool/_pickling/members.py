"""Reads and sets the parts of functions, classes and containers, and compares whole values.

The pool and its workers both use this, so that they name a part in the same way.
"""

from __future__ import annotations

import gc
import sys
from types import FunctionType, MappingProxyType, ModuleType, SimpleNamespace

from .names import MAIN_NAMES, has_a_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from pickle import Pickler
    from typing import Any
else:
    from _pickle import Pickler

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
ABSENT: Any = object()
_MAX_SEARCHED = 50_000


def is_small_atom(value: object) -> bool:
    return type(value) in ATOMS and sys.getsizeof(value) < 256


def members_of(obj: Any) -> Mapping[Any, Any]:
    if type(obj) is not FunctionType:
        return (
            obj if type(obj) is dict else dict(enumerate(obj)) if type(obj) is list else vars(obj)
        )
    members: dict[Any, Any] = {"__code__": obj.__code__, **obj.__dict__}
    if obj.__defaults__:
        members |= {("default", at): value for at, value in enumerate(obj.__defaults__)}
    if obj.__kwdefaults__:
        members |= {("keyword", name): value for name, value in obj.__kwdefaults__.items()}
    for at, cell in enumerate(obj.__closure__ or ()):
        try:
            members["cell", at] = cell.cell_contents
        except ValueError:
            continue  # The variable has not been assigned yet.
    return members


def set_member(obj: Any, key: Any, value: Any) -> None:
    """ABSENT deletes it."""
    if isinstance(obj, type):
        # Skip the metaclass's __setattr__, which has already run in the parent.
        if value is not ABSENT:
            type.__setattr__(obj, key, value)
        elif key in vars(obj):
            type.__delattr__(obj, key)
    elif type(obj) is list:
        obj[key : None if value is ABSENT else key + 1] = () if value is ABSENT else [value]
    elif type(obj) is FunctionType and key == "__code__":
        obj.__code__ = value
    elif type(obj) is FunctionType and type(key) is tuple:
        kind, at = key
        if kind == "default":
            defaults = list(obj.__defaults__ or ())
            set_member(defaults, at, value)
            obj.__defaults__ = tuple(defaults) or None
        elif kind == "keyword":
            obj.__kwdefaults__ = obj.__kwdefaults__ or {}
            set_member(obj.__kwdefaults__, at, value)
        elif kind == "module":
            return  # It had only to be imported.
        elif value is ABSENT:
            del obj.__closure__[at].cell_contents  # type: ignore[index]
        else:
            obj.__closure__[at].cell_contents = value  # type: ignore[index]
    elif value is ABSENT:
        (obj if type(obj) is dict else vars(obj)).pop(key, None)
    else:
        (obj if type(obj) is dict else vars(obj))[key] = value


def kind_of(obj: Any) -> str:
    """Equal for an object and its counterpart from another run of the same top level."""
    if type(obj) is FunctionType:
        return f"function {obj.__code__.co_qualname} at line {obj.__code__.co_firstlineno}"
    return f"class {obj.__qualname__}" if isinstance(obj, type) else type(obj).__qualname__


def is_lock(obj: object) -> bool:
    return type(obj).__module__ == "_thread" and type(obj).__name__ in ("lock", "RLock")


class _Describer(Pickler):
    """Its pickles are only compared, so it describes what pickle cannot rebuild."""

    def reducer_override(self, obj: Any) -> Any:
        if obj is tuple:
            return NotImplemented
        if type(obj) is FunctionType:
            named = obj.__module__ not in MAIN_NAMES and has_a_name(obj)
            parts: Any = None if named else {**members_of(obj), "__code__": None}
        elif isinstance(obj, property):
            parts = obj.fget, obj.fset, obj.fdel
        elif isinstance(obj, classmethod | staticmethod):
            parts = obj.__func__
        elif isinstance(obj, ModuleType):
            parts = obj.__name__
        elif isinstance(obj, MappingProxyType):
            parts = dict(obj)
        elif is_lock(obj):
            parts = None
        else:
            return NotImplemented
        return tuple, (kind_of(obj),), parts


def fingerprint(obj: object, token_of: Callable[[object], int | None] | None) -> bytes | None:
    """A digest of a value, in which some parts stand as their tokens. None if there is none."""
    import hashlib

    def stand_in(part: Any) -> object:
        if type(part) in ATOMS or part is obj or part is tuple or token_of is None:
            return None
        if type(part) is dict and "__builtins__" in part:
            return "namespace"
        return token_of(part) or (kind_of(part) if isinstance(part, type) else None)

    digest = hashlib.sha256()
    hooks = {"persistent_id": staticmethod(stand_in)} if token_of else {}
    try:
        type("Describer", (_Describer,), hooks)(SimpleNamespace(write=digest.update), 5).dump(obj)
    except Exception:
        return None
    return digest.digest()


def search(roots: list[Any], wanted: Callable[[Any], bool]) -> Iterator[Any]:
    """Wanted objects that the roots hold. Modules and classes are not entered."""
    seen = {id(getattr(module, "__dict__", None)) for module in list(sys.modules.values())}
    queue = list(roots)
    for obj in queue:
        if id(obj) in seen:
            continue
        seen.add(id(obj))
        if wanted(obj):
            yield obj
        elif len(queue) < _MAX_SEARCHED and not issubclass(type(obj), ModuleType | type):
            queue += (
                members_of(obj).values() if type(obj) is FunctionType else gc.get_referents(obj)
            )
