"""The objects of a script that workers keep copies of, and the tokens that name them."""

from __future__ import annotations

import enum
import functools
import gc
import itertools
import operator
import os
import sys
import threading
import types
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .._pickling import sent_code
from .._pickling.by_value import ByValue, modules_registered_by_value
from .._pickling.generators import reduce_own_generator
from .._pickling.makers import imported
from .._pickling.members import ABSENT
from .._pickling.names import MAIN_NAMES, has_a_name
from .._pickling.reducers import Reducers
from .bytecode import Uses
from .modules import Modules, Source
from .record import MAIN, Record
from .script import Script, find_script
from .store import copy_of

if TYPE_CHECKING:
    from .record import TopLevelPath

CACHE_WRAPPER = type(functools.lru_cache(int))
_LAZY_IMPORT: Any = getattr(types, "LazyImportType", None)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # Bits of a class's `__flags__`.
_MAX_KEPT = 256

# Random, since a worker can have a pool of its own.
new_number = itertools.count(int.from_bytes(os.urandom(3)) << 38 | 2).__next__

# A class keeps its token for life, so that a worker never has two copies of it.
_class_tokens: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Form(enum.Enum):
    """How an object crosses, and so how a change to it does."""

    NAMESPACE = enum.auto()  # Globals. Each crosses when a task reads it.
    MEMBERS = enum.auto()  # A function, a class, or a container with a part that cannot cross.
    CONTENTS = enum.auto()  # A container or plain instance, which a worker refills in place.
    WHOLE = enum.auto()  # Anything else. After a change it is a new entry.


class Entry:
    """One object, as it was at the last check. It is held here, so its id cannot be reused."""

    form: Form | None = None
    record: Record | None = None
    version = 0
    checked_at = -1.0
    is_constant = False  # It cannot change, so it needs no second check.
    is_generator = False
    is_replaced = False
    parts: list[Any] | None = None  # What it held directly, if nothing else in it can change.
    shape: object = None  # For MEMBERS: whatever its record was made from, besides its parts.
    scope: Scope | None = None  # The globals that a function reads, or that define a class.
    uses: Uses | None = None
    cache_generation = 0
    cache_inputs: tuple[object, int] | None = None

    def __init__(self, obj: Any, path: TopLevelPath | None, token: int | None = None) -> None:
        self.obj = obj
        self.path = path  # Where a worker's run of the top level makes the same object.
        self.token = token or new_number()
        self.children: list[Entry] = []
        self.replaceable: list[Entry] = []  # Children that a change would replace.
        self.looked_up_names: list[str] = []  # Globals that it may look up by name.

    def publish(self, record: Record) -> None:
        old = self.record
        # `==` alone would take a member that is 1 for one that is 1.0 or True.
        if old is None or vars(record) != vars(old) or repr(record.members) != repr(old.members):
            self.record, self.version = record, new_number()


class Variable:
    """A global, from one assignment to the next."""

    def __init__(self, bound: Any) -> None:
        self.bound = self.value = bound
        self.number = new_number()
        self.entry: Entry | None = None
        if type(bound) is _LAZY_IMPORT:
            try:
                self.value = bound.resolve()
            except ImportError as error:
                self.value = _FailedImport(error)


class _FailedImport:
    """Crosses as a lazy import that fails too, so that only a task which uses it raises."""

    def __init__(self, error: Any) -> None:
        self.missing = ".".join(filter(None, [error.name, error.name_from])) or str(error)

    def __reduce__(self) -> tuple[Any, ...]:
        # Python makes lazy imports only at the top level of some code.
        return eval, (f"__lazy_import__({self.missing!r})", {})


class Scope(Entry):
    """The globals of code that crosses by value."""

    form = Form.NAMESPACE
    is_constant = True
    is_used_as_module = False  # So a task may read any of its names.

    def __init__(self, namespace: dict[str, Any], is_main: bool) -> None:
        super().__init__(namespace, None, MAIN if is_main else None)
        self.variables: dict[str, Variable] = {}
        self.names_seen: set[str] = set()

    def variable(self, name: str, value: object) -> Variable:
        if (variable := self.variables.get(name)) is None or variable.bound is not value:
            variable = self.variables[name] = Variable(value)
            self.names_seen.add(name)
        return variable

    @functools.cached_property
    def source(self) -> Source:
        script = find_script() if self.token == MAIN else None
        return Source(self.obj, script.code if script else None)


class Entries(Reducers):
    """One pool's entries. An entry lasts while a call, a variable or another entry needs it.

    As reducers, it turns what a worker cannot import into tokens. That is safe from any thread.
    """

    def __init__(self, script: Script | None) -> None:
        super().__init__()
        self.script = script  # If workers run its top level.
        self.modules = Modules(modules_registered_by_value())
        self.by_value = ByValue()
        self.by_id: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()
        self.scopes: weakref.WeakValueDictionary[int, Scope] = weakref.WeakValueDictionary()
        self.referred_to = _ReferredTo()
        self._lambdas: weakref.WeakValueDictionary[object, Entry] = weakref.WeakValueDictionary()
        self._kept: OrderedDict[Entry, None] = OrderedDict()
        self._lock = threading.RLock()
        self._main = self.main_scope()

    def reduce(self, obj: Any) -> Any:
        if obj is copy_of:
            return NotImplemented
        if self.is_definition(obj):
            return copy_of, (self.token_of(obj),)
        return self.reduce_value(obj)

    def token_of(self, definition: Any) -> int:
        self.referred_to.entries.append(entry := self.entry_of(definition))
        return entry.token

    def reduce_value(self, obj: Any) -> Any:
        if type(obj) is FunctionType or (isinstance(obj, type) and obj.__module__ != "builtins"):
            return NotImplemented
        if isinstance(obj, ModuleType) and obj.__name__ in sys.modules:
            return imported, (obj.__name__,)
        return reduce_own_generator(obj) or self.by_value.reduce(obj)

    def is_definition(self, obj: Any) -> bool:
        """Whether it is code that a worker cannot import."""
        kind = type(obj)
        if kind is FunctionType or kind is CACHE_WRAPPER:
            return not self.modules.by_reference(obj)
        if issubclass(kind, type):
            made_in_python = obj.__flags__ & _HEAP_TYPE and not obj.__flags__ & _IMMUTABLE_TYPE
            return bool(made_in_python) and not self.modules.by_reference(obj)
        return kind is ModuleType and not self.modules.is_importable(obj.__name__)

    def entry_of(self, obj: Any, path: TopLevelPath | None = None) -> Entry:
        if (entry := self.by_id.get(id(obj))) is not None:
            return entry
        with self._lock:
            if type(obj) is ModuleType and self.is_definition(obj):
                scope = self.scope_of(vars(obj))
                scope.is_used_as_module = True
                return scope
            if path is None and _is_plain_lambda(obj):
                # It is a new function each time that its line runs, yet always the same.
                key = id(obj.__code__), id(obj.__globals__)
                if (entry := self._lambdas.get(key)) is None or not _is_plain_lambda(entry.obj):
                    entry = self._lambdas[key] = self._add(obj, None)
                return entry
            return self.by_id.get(id(obj)) or self._add(obj, path)

    def _add(self, obj: Any, path: TopLevelPath | None) -> Entry:
        is_class = issubclass(type(obj), type)
        token = _class_tokens.setdefault(obj, new_number()) if is_class else None
        entry = self.by_id[id(obj)] = Entry(obj, path, token)
        if is_class or type(obj) is FunctionType:
            sent_code.by_token[entry.token] = obj
        return entry

    def replace(self, entry: Entry) -> Entry:
        new = self.by_id[id(entry.obj)] = Entry(entry.obj, None)
        new.form, new.is_generator = entry.form, entry.is_generator
        entry.is_replaced = True
        return new

    def keep(self, entry: Entry) -> None:
        """Keep a definition's entry alive, so that later calls need not send it again."""
        if not self._is_worth_keeping(entry.obj):
            if type(entry.obj) is FunctionType:
                self.keep(self.entry_of(entry.obj.__code__))
            return
        self._kept[entry] = None
        self._kept.move_to_end(entry)
        if len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)

    def are_kept(self, entries: Iterable[Entry]) -> bool:
        return all(entry in self._kept for entry in entries)

    def _is_worth_keeping(self, obj: Any) -> bool:
        """A closure or a local class may hold much, and is seldom used again."""
        if type(obj) in (CodeType, dict) or _is_plain_lambda(obj) or has_a_name(obj):
            return True
        named = type(obj) is FunctionType and obj.__globals__.get(obj.__name__) is obj
        return named or id(obj) in map(id, list(self._main.obj.values()))

    def forget_replaced(self) -> None:
        """Let go of definitions and values that the script no longer has."""
        for entry in [entry for entry in self._kept if not self._is_worth_keeping(entry.obj)]:
            del self._kept[entry]
        for scope in list(self.scopes.values()):
            for name, variable in list(scope.variables.items()):
                if scope.obj.get(name, ABSENT) is not variable.bound:
                    del scope.variables[name]

    def main_scope(self) -> Scope:
        self._main = self.scope_of(vars(sys.modules["__main__"]))
        return self._main

    def scope_of(self, namespace: dict[str, Any], code: CodeType | None = None) -> Scope:
        if (scope := self.scopes.get(id(namespace))) is None:
            # In a child of multiprocessing, the script's functions have globals of their own.
            is_main = namespace is vars(sys.modules["__main__"]) or (
                namespace.get("__name__") in MAIN_NAMES
                and code is not None
                and code.co_filename == namespace.get("__file__")
            )
            scope = self.scopes[id(namespace)] = Scope(namespace, is_main)
        return scope


def parts_of(obj: Any) -> list[Any]:
    """What a function, class, container or instance holds directly, with the keys."""
    kind = type(obj)
    if kind is FunctionType:
        parts = [obj.__code__, obj.__defaults__]
        for mapping in obj.__dict__, obj.__kwdefaults__:
            if mapping:
                parts += [*mapping, *mapping.values()]
        # The contents of cells, which may be empty.
        return parts + gc.get_referents(*cells) if (cells := obj.__closure__) else parts
    if kind is list or kind is set:
        return list(obj)
    mapping = obj if kind is dict else vars(obj)
    return [*mapping, *mapping.values()]


def are_same(parts: list[Any] | None, others: list[Any] | None) -> bool:
    if parts is None or others is None or len(parts) != len(others):
        return False
    return all(map(operator.is_, parts, others))


class _ReferredTo(threading.local):
    """The entries that this thread's pickling has referred to."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []


def _is_plain_lambda(fn: Any) -> bool:
    if type(fn) is not FunctionType or "<" not in fn.__qualname__:
        return False
    return not (fn.__closure__ or fn.__defaults__ or fn.__kwdefaults__ or fn.__dict__)
