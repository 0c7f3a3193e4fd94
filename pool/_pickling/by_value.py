"""Takes apart what plain pickle cannot. This is the only module that uses cloudpickle."""

from __future__ import annotations

import dataclasses
import enum
import functools
import io
import marshal
import sys
import typing
import weakref
from types import CodeType, FunctionType, MethodType
from typing import Any

import cloudpickle

from .makers import imported, load_code
from .members import is_small_atom

# dataclasses compares these by identity.
_MARKERS = {id(getattr(dataclasses, name)): name for name in ("MISSING", "KW_ONLY")}
_MARKERS[id(vars(dataclasses)["_HAS_DEFAULT_FACTORY"])] = "_HAS_DEFAULT_FACTORY"


def modules_registered_by_value() -> set[str]:
    return set(cloudpickle.list_registry_pickle_by_value())


class ByValue:
    def __init__(self) -> None:
        self._cloud = cloudpickle.Pickler(io.BytesIO())
        self._reducers = self._cloud.dispatch_table.maps[0]

    def reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if isinstance(obj, type):
            return _with_slots(obj, self._cloud.reducer_override(obj))
        if kind is FunctionType:
            # This table would otherwise carry one message's globals into the next.
            self._cloud.globals_ref.clear()
            return self._cloud.reducer_override(obj)
        if kind is CodeType:
            # cloudpickle would drop the file name, and with it the lines of every traceback.
            return load_code, (sys.version_info[:2], marshal.dumps(obj))
        if kind is MethodType and getattr(obj.__self__, _name(obj), None) == obj:
            return NotImplemented
        if kind is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is weakref.WeakKeyDictionary:
            # As in every `singledispatch` function.
            return kind, (), None, None, iter(list(obj.items()))
        if kind is typing.NewType:
            return kind, (obj.__name__, obj.__supertype__)
        if kind is getattr(typing, "TypeAliasType", None):
            return kind, (obj.__name__, obj.__value__)
        if id(obj) in _MARKERS:
            return imported, ("dataclasses", _MARKERS[id(obj)])
        # cloudpickle would quietly turn these into bytes and a StringIO.
        if kind is memoryview or (kind is io.TextIOWrapper and obj not in (sys.stdout, sys.stderr)):
            return NotImplemented
        reducer = self._reducers.get(kind)
        return reducer(obj) if reducer else NotImplemented


def _name(method: MethodType) -> str:
    return getattr(method.__func__, "__name__", "")


def _with_slots(cls: type, parts: Any) -> Any:
    """cloudpickle would give the copy a __dict__, and its instances could not come back."""
    by_value = parts is not NotImplemented and len(parts) > 2
    if by_value and "__slots__" in vars(cls) and not issubclass(cls, enum.Enum | tuple):
        _, _, _, body, *_ = parts[1]
        body["__slots__"] = vars(cls)["__slots__"]
    return parts


def take_class_apart(cls: type) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments that make the class with no members, and the members to give it."""
    # The public route would need the class's module in a registry that the whole program shares.
    parts = cloudpickle.cloudpickle._dynamic_class_reduce(cls)
    make, args, (members, _), *_ = _with_slots(cls, parts)
    registered = members.pop("_abc_impl", [])
    # cloudpickle leaves out what equals the inherited value, yet a metaclass may set another.
    members |= {name: value for name, value in vars(cls).items() if is_small_atom(value)}
    attributes = {}
    if issubclass(cls, enum.Enum):
        named = cls.__members__
        args = (*args[:3], {name: member.value for name, member in named.items()}, *args[4:])
        members = {name: value for name, value in members.items() if name not in named}
        attributes = {
            name: {key: value for key, value in vars(member).items() if not key.endswith("_")}
            for name, member in named.items()
        }
    related = [base for base in (*cls.__mro__[1:], *type(cls).__mro__) if base is not object]
    return (make, args, related, registered, attributes), members
