"""Names callables for telemetry, and pickles each function once instead of once a call."""

from __future__ import annotations

import functools
from collections.abc import Iterator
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


class _Reach:
    """What a function depends on, as it was when the function was pickled."""

    def __init__(self, fn: FunctionType) -> None:
        self.scope = fn.__globals__
        self.code = fn.__code__  # Kept, so that its id is not reused.
        self.defaults = fn.__defaults__
        self.globals: dict[str, object] = {}
        self.helpers: list[tuple[FunctionType, CodeType, object]] = []

    def holds_for(self, fn: FunctionType) -> bool:
        scope = self.scope
        if fn.__globals__ is not scope or fn.__defaults__ is not self.defaults:
            return False
        for name, value in self.globals.items():
            if scope.get(name, _ABSENT) is not value:
                return False
        for helper, code, defaults in self.helpers:
            same = helper.__code__ is code and helper.__defaults__ is defaults
            if not (same and _is_plain(helper)):
                return False
        return _is_plain(fn)


class Callables:
    """Gives what to send for a callable: its name, its cached pickle, or the callable itself."""

    def __init__(self, packer: Packer, lender: Lender) -> None:
        self._packer = packer
        self._lender = lender
        self._by_reference: dict[object, bytes] = {}
        # By the id of the code, since a lambda is a new function each time that it is reached.
        self._by_value: dict[int, tuple[_Reach, bytes | None]] = {}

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
                reach, blob = entry
                if reach.holds_for(fn):
                    return blob or (_MARK, fn)
        if len(self._by_reference) + len(self._by_value) >= _MAX_CACHED:
            self._by_reference.clear()
            self._by_value.clear()
        if kind is not FunctionType or self._lender.by_reference(fn):
            blob = self._by_reference[fn] = self._packer.pack_inline((fn, {}))
            return blob
        return self._cache_by_value(fn) or (_MARK, fn)

    def unpicklable_global(self, fn: Any) -> str | None:
        """For an error's message: the global that keeps a function from crossing by value."""
        pending, seen = [getattr(fn, "func", fn)], set()
        while pending:
            user = pending.pop()
            if type(user) is not FunctionType or user in seen or self._lender.by_reference(user):
                continue
            seen.add(user)
            for name in _global_names(user.__code__):
                if type(value := user.__globals__.get(name)) is FunctionType:
                    pending.append(value)
                    continue
                try:
                    self._packer.pack(value)
                except Exception:
                    return f"{name!r}, which {user.__qualname__} uses"
        return None

    def _cache_by_value(self, fn: FunctionType) -> bytes | None:
        """Only a function that reaches nothing mutable can be known to be unchanged."""
        reach, blob = _Reach(fn), None
        if self._is_constant(fn, reach):
            reach.helpers.pop(0)  # The function itself, which may be a new one at each call.
            module = fn.__globals__.get("__name__")
            bindings = {
                name: value
                for name, value in reach.globals.items()
                if value is not _ABSENT and (module, name) not in self._lender.pinned
            }
            blob = self._packer.pack_inline((fn, bindings))
        else:
            reach = _Reach(fn)
        self._by_value[id(fn.__code__)] = reach, blob
        return blob

    def _is_constant(self, value: Any, reach: _Reach) -> bool:
        kind, scope, reached = type(value), reach.scope, reach.globals
        if kind is tuple or kind is frozenset:
            return len(value) < 64 and all(self._is_constant(v, reach) for v in value)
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
        reach.helpers.append((value, value.__code__, value.__defaults__))
        for name in _global_names(value.__code__):
            if name not in reached and (scope.get("__name__"), name) not in self._lender.pinned:
                reached[name] = scope.get(name, _ABSENT)
                if not self._is_constant(reached[name], reach):
                    return False
        return self._is_constant(value.__defaults__, reach)


def _is_module_builtin(fn: object) -> bool:
    return type(fn) is BuiltinFunctionType and type(fn.__self__) is ModuleType


def _is_plain(fn: FunctionType) -> bool:
    return not (fn.__closure__ or fn.__kwdefaults__ or fn.__dict__)


def _global_names(code: CodeType) -> Iterator[str]:
    """Attribute names come along, which at worst costs a function its place in the cache."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
