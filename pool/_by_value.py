"""Sends code that the other process cannot import: lambdas, closures and `__main__`.

cloudpickle takes functions and classes apart. This module changes how they are put together:

- Functions of `__main__` share one namespace in the worker, which each call brings up to date.
- The parent lends its classes, and gets them back by token, so a round trip cannot alter them.
"""

from __future__ import annotations

import functools
import io
import marshal
import os
import sys
import weakref
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._namespace import namespace_of, pinned

_LRU_WRAPPER = type(functools.lru_cache(int))
_MAX_CACHES = 256

_tokens: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_lent: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
_borrowed: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_caches: dict[bytes, Any] = {}


class ByValue:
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
        # cloudpickle would quietly turn these into bytes and a StringIO.
        if kind is memoryview or (kind is io.TextIOWrapper and obj not in (sys.stdout, sys.stderr)):
            return NotImplemented
        reducer = self._cloud.dispatch_table.maps[0].get(kind)
        return reducer(obj) if reducer else NotImplemented

    def _is_unnamed(self, obj: Any) -> bool:
        return bool(obj.__module__ == "__main__" or "<" in obj.__qualname__)

    def _reduce_class(self, cls: type) -> Any:
        if token := _borrowed.get(cls):
            return _given_back, (token,)
        return self._cloud.reducer_override(cls)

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

    def _is_unnamed(self, obj: Any) -> bool:
        return super()._is_unnamed(obj) or not self.is_importable(obj.__module__)

    def _reduce_class(self, cls: type) -> Any:
        self.is_importable(cls.__module__)
        parts = self._cloud.reducer_override(cls)
        if parts is NotImplemented or len(parts) < 3:
            return parts
        return _borrow, (_lend(cls), *parts[:2]), *parts[2:]

    def _reduce_function(self, fn: FunctionType) -> Any:
        self.is_importable(fn.__module__)
        parts = super()._reduce_function(fn)
        module = fn.__globals__.get("__name__")
        if parts is NotImplemented or module is None or self.is_importable(module):
            return parts
        make, (code, base, *rest), state, _, _, set_state = parts
        values = state[1]["__globals__"]
        for name in [name for name in values if (module, name) in self.pinned]:
            del values[name]
        return _shared_function, (make, code, base, rest), (set_state, state), None, None, _fill


def _can_be_found(name: str, module: ModuleType) -> bool:
    """Whether a fresh interpreter's `import` would give this module.

    It would not for one loaded from a file by hand, as pytest's importlib mode does.
    """
    file = getattr(module, "__file__", None)
    if file is None or name.partition(".")[0] in sys.stdlib_module_names:
        return True
    path, prefix = None, ""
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


def _lend(obj: Any) -> bytes:
    token = _tokens.setdefault(obj, os.urandom(12))
    _lent[token] = obj
    return token


def _borrow(token: bytes, make: Any, args: tuple[Any, ...]) -> type:
    cls: type = make(*args)
    _borrowed[cls] = token
    return cls


def _given_back(token: bytes) -> Any:
    return _lent[token]


def _cached(token: bytes, fn: Any, parameters: dict[str, Any]) -> Any:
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
    values, module = state[1]["__globals__"], fn.__globals__["__name__"]
    for name in [name for name in values if (module, name) in pinned]:
        del values[name]
    set_state(fn, state)
