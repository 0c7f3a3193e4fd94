"""Sends code that the other process cannot import: lambdas, closures and `__main__`.

cloudpickle takes functions and classes apart. This module changes how they are put together:

- Functions of `__main__` share one namespace in the worker, which each call brings up to date.
- The parent lends its classes, and gets them back by token, so a round trip cannot alter them.
"""

from __future__ import annotations

import enum
import functools
import io
import marshal
import os
import sys
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._namespace import namespace_of, unpinned
from ._reducers import Reducers

_LRU_WRAPPER = type(functools.lru_cache(int))
_MAX_CACHES = 256

_tokens: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_lent: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
borrowed: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_caches: dict[str, Any] = {}


class ByValue(Reducers):
    """Reducers for the worker's side."""

    def __init__(self) -> None:
        self._cloud = cloudpickle.Pickler(io.BytesIO())

    def reduce(self, obj: Any) -> Any:
        if isinstance(obj, type):
            return self._reduce_class(obj)
        kind = type(obj)
        if kind is FunctionType:
            return self._reduce_function(obj)
        if kind is CodeType:
            # cloudpickle would drop the file name, and with it the lines of every traceback.
            return _load_code, (sys.version_info[:2], marshal.dumps(obj))
        if kind is _LRU_WRAPPER and self._is_unnamed(obj):
            return _cached, (_lend(obj), obj.__wrapped__, obj.cache_parameters())
        if kind is functools.cached_property:
            # Before Python 3.12 it holds a lock.
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is weakref.WeakKeyDictionary:
            # As in every `singledispatch` function.
            return kind, (), None, None, iter(list(obj.items()))
        if kind is ModuleType:
            self.is_importable(obj.__name__)
        # cloudpickle would quietly turn these into bytes and a StringIO.
        if kind is memoryview or (kind is io.TextIOWrapper and obj not in (sys.stdout, sys.stderr)):
            return NotImplemented
        reducer = self._cloud.dispatch_table.maps[0].get(kind)
        return reducer(obj) if reducer else NotImplemented

    def is_importable(self, name: str) -> bool:
        return name != "__main__" and name in sys.modules

    def _is_unnamed(self, obj: Any) -> bool:
        return "<" in getattr(obj, "__qualname__", "<") or not self.is_importable(obj.__module__)

    def _reduce_class(self, cls: type) -> Any:
        if token := borrowed.get(cls):
            return _given_back, (token, cls.__qualname__)
        return self._take_apart(cls)

    def _take_apart(self, cls: type) -> Any:
        parts = self._cloud.reducer_override(cls)
        by_value = parts is not NotImplemented and len(parts) > 2
        if by_value and (slots := vars(cls).get("__slots__")) and not issubclass(cls, enum.Enum):
            # cloudpickle would give the copy a __dict__, and its instances could not come back.
            _, _, _, body, *_ = parts[1]
            body["__slots__"] = slots
        return parts

    def _reduce_function(self, fn: FunctionType) -> Any:
        # This table would otherwise carry one message's globals into the next.
        self._cloud.globals_ref.clear()
        return self._cloud.reducer_override(fn)


class Lender(ByValue):
    """Reducers for the parent's side."""

    def __init__(self) -> None:
        super().__init__()
        self.pinned: set[tuple[str, str]] = set()
        self._importable: dict[str, bool] = {"__main__": False}

    def by_reference(self, obj: FunctionType | type) -> bool:
        self.is_importable(obj.__module__)
        return self._cloud.reducer_override(obj) is NotImplemented

    def is_importable(self, name: str) -> bool:
        if name not in self._importable:
            module = sys.modules.get(name)
            self._importable[name] = module is None or _can_be_found(name, module)
            if not self._importable[name]:
                cloudpickle.register_pickle_by_value(module)
        return self._importable[name]

    def _reduce_class(self, cls: type) -> Any:
        self.is_importable(cls.__module__)
        parts = self._take_apart(cls)
        if parts is NotImplemented or len(parts) < 3:
            return parts
        make, args, state, _, _, set_state = parts
        # pydantic keeps every local of the function that defined a model, for a rebuild.
        if state[0].get("__pydantic_complete__") and "__pydantic_parent_namespace__" in state[0]:
            state[0]["__pydantic_parent_namespace__"] = None
        return _borrow, (_lend(cls), make, args), (set_state, state), None, None, _fill_class

    def _reduce_function(self, fn: FunctionType) -> Any:
        self.is_importable(fn.__module__)
        parts = super()._reduce_function(fn)
        module = fn.__globals__.get("__name__")
        if parts is NotImplemented or module is None or self.is_importable(module):
            return parts
        make, (code, base, *rest), state, _, _, set_state = parts
        state[1]["__globals__"] = unpinned(module, state[1]["__globals__"], self.pinned)
        return _shared_function, (make, code, base, rest), (set_state, state), None, None, _fill


def _can_be_found(name: str, module: ModuleType) -> bool:
    """Whether a fresh interpreter's `import` would give this module.

    It would not for one loaded from a file by hand, as pytest's importlib mode does.
    """
    file = getattr(module, "__file__", None)
    built_in = file is None and getattr(module, "__spec__", None) is not None
    if built_in or name.partition(".")[0] in sys.stdlib_module_names:
        return True
    path, prefix, spec = None, "", None
    for part in name.split("."):
        specs = (
            finder.find_spec(prefix + part, path)
            for finder in sys.meta_path
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None:
            # A package may make submodules of its own, when it is imported.
            return bool(prefix) and _is_regular_package(prefix[:-1])
        path, prefix = list(spec.submodule_search_locations or ()), f"{prefix}{part}."
    if file and spec and spec.has_location and module.__name__ == name:
        return os.path.realpath(str(file)) == os.path.realpath(str(spec.origin))
    return True


def _is_regular_package(name: str) -> bool:
    return getattr(sys.modules.get(name), "__file__", None) is not None


def _load_code(version: tuple[int, int], data: bytes) -> Any:
    if version != sys.version_info[:2]:
        raise ImportError(
            "lambdas, closures and __main__ code need the same Python on both sides, but they "
            "come from {}.{} and this is {}.{}".format(*version, *sys.version_info[:2])
        )
    return marshal.loads(data)


def _lend(obj: Any) -> str:
    token = _tokens.setdefault(obj, os.urandom(12).hex())
    _lent[token] = obj
    return token


def _borrow(token: str, make: Any, args: tuple[Any, ...]) -> type:
    cls: type = make(*args)
    borrowed[cls] = token
    return cls


def _fill_class(cls: type, parts: Any) -> None:
    set_state, (members, slots) = parts
    set_state(cls, (unpinned(borrowed[cls], members), slots))


def _given_back(token: str, name: str) -> Any:
    if (cls := _lent.get(token)) is None:
        raise LookupError(f"the class {name} has been redefined or deleted since it was sent")
    return cls


def _cached(token: str, fn: Any, parameters: dict[str, Any]) -> Any:
    """An `lru_cache` wrapper that lasts from call to call, as the parent's does."""
    if token not in _caches:
        if len(_caches) >= _MAX_CACHES:
            del _caches[next(iter(_caches))]
        _caches[token] = functools.lru_cache(**parameters)(fn)
    return _caches[token]


def _shared_function(make: Any, code: Any, base: dict[str, Any], rest: list[Any]) -> Any:
    namespace = namespace_of(base["__name__"])
    namespace.update(base)
    return make(code, namespace, *rest)


def _fill(fn: FunctionType, parts: Any) -> None:
    set_state, state = parts
    state[1]["__globals__"] = unpinned(fn.__globals__["__name__"], state[1]["__globals__"])
    set_state(fn, state)
