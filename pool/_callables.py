"""Names callables for telemetry, and pickles each function once instead of once a call."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from operator import is_
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from ._by_value import Lender
from ._codec import Packer
from ._in_worker import note_arguments_loaded

MAX_NAME = 200
_MAX_CACHED = 1024
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range}
_ABSENT = object()


class _Mark:
    def __reduce__(self) -> tuple[object, ...]:
        return note_arguments_loaded, ()


_MARK = _Mark()


def task_name(fn: Any) -> str:
    """The registered or qualified name, which never holds arguments or an address."""
    if type(fn) is FunctionType:
        name = f"{fn.__module__}.{fn.__qualname__}"
    elif isinstance(fn, str):
        name = str.__str__(fn)
    elif isinstance(fn, functools.partial):
        return task_name(fn.func)
    elif callable(fn):
        named = fn if isinstance(getattr(fn, "__qualname__", None), str) else type(fn)
        module = getattr(named, "__module__", None)
        name = f"{module}.{named.__qualname__}" if module else named.__qualname__
    else:
        raise TypeError(
            f"A task is a callable or a registered name, not {type(fn).__name__}. "
            "Pass the function and then its arguments, without calling it."
        )
    if not name.isascii():
        name = name.encode(errors="backslashreplace").decode()
    return name[:MAX_NAME]


class Callables:
    """Gives what to send for a callable: its name, its cached pickle, or the callable itself."""

    def __init__(self, packer: Packer, lender: Lender) -> None:
        self._packer = packer
        self._lender = lender
        self._by_reference: dict[object, bytes] = {}
        # By the id of the code, since a lambda is a new function each time that it is reached.
        self._by_value: dict[int, tuple[FunctionType, list[str], list[object], bytes | None]] = {}

    def target(self, fn: Any) -> object:
        kind = type(fn)
        if kind is not FunctionType and not _is_module_builtin(fn):
            return str.__str__(fn) if isinstance(fn, str) else (_MARK, fn)
        if blob := self._by_reference.get(fn):
            return blob
        if kind is FunctionType:
            if fn.__closure__ and "<" in fn.__qualname__:
                return _MARK, fn
            if entry := self._by_value.get(id(fn.__code__)):
                seen, names, values, blob = entry
                if _alike(fn, seen) and all(map(is_, _lookup(fn, names), values)):
                    return blob or (_MARK, fn)
        if len(self._by_reference) + len(self._by_value) >= _MAX_CACHED:
            self._by_reference.clear()
            self._by_value.clear()
        if kind is not FunctionType or self._lender.by_reference(fn):
            blob = self._by_reference[fn] = self._packer.pack_inline((fn, {}))
            return blob
        return self._cache_by_value(fn) or (_MARK, fn)

    def _cache_by_value(self, fn: FunctionType) -> bytes | None:
        """Only a function that reaches nothing mutable can be known to be unchanged."""
        reached: dict[str, object] = {}
        blob = None
        if self._is_constant(fn, fn.__globals__, reached):
            module = fn.__globals__.get("__name__")
            bindings = {
                name: value
                for name, value in reached.items()
                if value is not _ABSENT and (module, name) not in self._lender.pinned
            }
            blob = self._packer.pack_inline((fn, bindings))
        else:
            reached.clear()
        seen = FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
        self._by_value[id(fn.__code__)] = (seen, [*reached], [*reached.values()], blob)
        return blob

    def _is_constant(self, value: Any, scope: dict[str, Any], reached: dict[str, object]) -> bool:
        kind = type(value)
        if kind is tuple or kind is frozenset:
            return len(value) < 64 and all(self._is_constant(v, scope, reached) for v in value)
        if kind is str or kind is bytes:
            return len(value) < 4096
        if kind is ModuleType:
            return self._lender.is_importable(value.__name__)
        if kind is not FunctionType and not isinstance(value, type):
            return kind in _ATOMS or value is _ABSENT or _is_module_builtin(value)
        if self._lender.by_reference(value):
            return True
        if kind is not FunctionType or value.__globals__ is not scope or not _is_plain(value):
            return False
        for name in _global_names(value.__code__):
            if name not in reached and (scope.get("__name__"), name) not in self._lender.pinned:
                reached[name] = scope.get(name, _ABSENT)
                if not self._is_constant(reached[name], scope, reached):
                    return False
        return self._is_constant(value.__defaults__, scope, reached)


def _is_module_builtin(fn: object) -> bool:
    return type(fn) is BuiltinFunctionType and type(fn.__self__) is ModuleType


def _is_plain(fn: FunctionType) -> bool:
    return not (fn.__closure__ or fn.__kwdefaults__ or fn.__dict__)


def _alike(fn: FunctionType, seen: FunctionType) -> bool:
    same = fn.__globals__ is seen.__globals__ and fn.__defaults__ is seen.__defaults__
    return same and _is_plain(fn)


def _lookup(fn: FunctionType, names: list[str]) -> list[object]:
    scope = fn.__globals__
    return [scope.get(name, _ABSENT) for name in names]


def _global_names(code: CodeType) -> Iterator[str]:
    """Attribute names come along, which at worst costs a function its place in the cache."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
