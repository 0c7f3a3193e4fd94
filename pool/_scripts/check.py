"""One check of the script for changes: finds its globals, and pickles values that refer to them."""

from __future__ import annotations

import copyreg
import enum
import logging
import pickle
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .._pickling.exceptions import reduce_exception
from .._pickling.generators import generator_types, reduce_own_generator
from .._pickling.makers import imported, make_lock, set_state
from .._pickling.members import ATOMS, is_lock, search
from .._pickling.names import MAIN_NAMES
from .entries import Entries, Entry, Form, Scope
from .record import MAIN, Record

if TYPE_CHECKING:
    from .record import TopLevelPath

_IMMUTABLE = (
    *(tuple, frozenset, range, type, enum.Enum, logging.Logger),
    *(CodeType, ModuleType, FunctionType, BuiltinFunctionType),
    *(classmethod, staticmethod, property),
)
_OF_THREADS = (threading.Condition, threading.Thread)
_MODULES_OF_IMMUTABLES = {"datetime", "fractions", "pathlib", "re", "typing", "uuid"}


def is_immutable(kind: type) -> bool:
    """Whether an instance can change only through its parts, as far as its pickle shows."""
    known = kind in ATOMS or issubclass(kind, _IMMUTABLE) or kind.__qualname__ == "Decimal"
    return known or str(kind.__module__).partition(".")[0] in _MODULES_OF_IMMUTABLES


def _has_standard_pickle(kind: Any) -> bool:
    inherited = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    return inherited and kind not in copyreg.dispatch_table and not hasattr(kind, "__setstate__")


class Check:
    """Entries that were checked after `since` count as up to date."""

    def __init__(
        self,
        entries: Entries,
        since: float,
        snapshots: dict[int, dict[str, Any]],
        update: Callable[[Check, Entry], Entry],
    ) -> None:
        self.entries = entries
        self.since = since
        self.now = monotonic()
        self.in_progress: set[Entry] = set()
        self.imported: dict[int, tuple[str, str]] = {}
        self._snapshots = snapshots  # Of namespaces as they were at submission, by id.
        self._update = update
        self._indexed: set[Scope] = set()
        self._globals: dict[int, TopLevelPath | None] = {}

    def values_of(self, scope: Scope) -> dict[str, Any]:
        values: dict[str, Any] = self._snapshots.get(id(scope.obj), scope.obj)
        return values

    def refresh(self, entry: Entry) -> Entry:
        """Update the entry's record. A WHOLE entry that changed is replaced by the one returned."""
        if entry.checked_at > self.since or (entry.is_constant and entry.record is not None):
            return entry
        if entry.form is None:
            self._classify(entry)
            return self.refresh(entry)
        entry.checked_at = self.now
        return self._update(self, entry)

    def current(self, obj: Any, path: TopLevelPath | None = None) -> Entry:
        """The entry whose token stands for the object as it is now."""
        entry = self.entries.entry_of(obj, path)
        if entry.form is None:
            self._classify(entry)
        return self.refresh(entry) if entry.form is Form.WHOLE else entry

    def is_global(self, obj: object) -> bool:
        return id(obj) in self._globals

    def _index_globals(self) -> None:
        script = self.entries.script
        self.entries.main_scope()
        if len(self._indexed) == len(self.entries.scopes):
            return
        for scope in set(self.entries.scopes.values()) - self._indexed:
            self._indexed.add(scope)
            values = self.values_of(scope).copy()
            self.imported |= scope.source.imported(values)
            is_run = script and scope.token == MAIN and values.get("__file__") == script.file
            for name, value in values.items():
                if type(value) not in ATOMS and not self._globals.get(id(value)):
                    at_top = is_run and script and name not in script.assigned_later
                    self._globals[id(value)] = (MAIN, name) if at_top else None

    def _classify(self, entry: Entry) -> None:
        obj = entry.obj
        self._index_globals()
        entry.path = self._globals.get(id(obj)) or entry.path
        entry.form = Form.WHOLE
        by_name = type(obj) in ATOMS or issubclass(type(obj), ModuleType)
        place = None if by_name else self.imported.get(id(obj))
        if place and self.entries.modules.is_importable(place[0]):
            entry.path, entry.is_constant = None, True
            entry.publish(Record(entry.token, make=pickle.dumps((imported, *place), 5)))
        elif self.entries.is_definition(obj):
            entry.form = Form.MEMBERS
        elif issubclass(type(obj), generator_types()) and not reduce_own_generator(obj):
            entry.path, entry.is_generator = None, True
        elif type(obj) in (dict, list, set) or self._is_plain_instance(obj):
            entry.form = Form.CONTENTS

    def _is_plain_instance(self, obj: Any) -> bool:
        """Whether pickle would make an empty one and fill its `__dict__`."""
        kind = type(obj)
        if not _has_standard_pickle(kind) or is_immutable(kind) or isinstance(obj, _OF_THREADS):
            return False
        try:
            if self.entries.reduce_value(obj) is not NotImplemented:
                return False
            _, args, state, *items = obj.__reduce_ex__(5)
            return len(args) == 1 and type(state or vars(obj)) is dict and not any(items)
        except Exception:
            return False

    def dump(
        self, value: Any, owner: Entry, children: list[Entry], previous: bytes | None = None
    ) -> tuple[bytes, bool]:
        """Pickle a value, with tokens for the parts that must keep their identity.

        Adds those to `children`. Also returns whether every other part is immutable. A negative
        token stands for the dict of a namespace, which some decorators hold.
        """
        self._index_globals()
        is_definition, known = self.entries.is_definition, self._globals
        tracked, scopes = set(self.entries.by_id), dict(self.entries.scopes)
        generators = () if owner.is_generator else generator_types()
        itself = owner.obj if owner.form is Form.WHOLE else value
        immutable = True

        def token_of(obj: Any) -> int | None:
            nonlocal immutable
            kind = type(obj)
            if kind in ATOMS or kind is tuple or obj is itself or obj is value:
                return None
            if id(obj) in scopes:
                children.append(scopes[id(obj)])
                return -scopes[id(obj)].token
            shared = id(obj) in known or id(obj) in tracked
            if kind is not dict and kind is not list:
                if is_definition(obj) or kind is object or issubclass(kind, generators):
                    shared = True
                elif is_immutable(kind) and not (shared and kind is CodeType):
                    return None
            if not shared or (child := self.current(obj)) in self.in_progress:
                immutable = False
                return None
            children.append(child)
            immutable = immutable and (child.is_constant or child.form is not Form.WHOLE)
            return child.token

        pickler = _Pickler(file := _Output(previous or b""), token_of, self._reduce)
        pickler.dump(value)
        return file.getvalue(), immutable

    def _reduce(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            return reduce_exception(obj, True)
        if isinstance(obj, _OF_THREADS):
            raise TypeError(f"a {type(obj).__name__} belongs to the threads of one process")
        if is_lock(obj):
            return make_lock, (type(obj).__name__ == "RLock",)
        kind, parts = type(obj), self.entries.reduce_value(obj)
        is_instance = parts is NotImplemented and not issubclass(kind, type)
        if is_instance and hasattr(kind, "__getattr__") and _has_standard_pickle(kind):
            # Unpickling would ask the empty object for `__setstate__`, which often recurses.
            make, args, state, items, pairs = obj.__reduce_ex__(5)
            return make, args, state, items, pairs, set_state
        return parts

    def definitions_in(self, values: Iterable[Any]) -> list[Entry]:
        """The script's code in values that do not cross. The globals that it reads still must."""

        def is_wanted(obj: Any) -> bool:
            if type(obj) is FunctionType:
                return obj.__globals__.get("__name__") in MAIN_NAMES
            return issubclass(type(obj), type) and obj.__module__ in MAIN_NAMES

        return [self.current(obj) for obj in search(list(values), is_wanted)]


class _Output:
    """Compares what is written with the previous pickle, and copies nothing while they agree."""

    def __init__(self, previous: bytes) -> None:
        self._previous = previous
        self._agreed = 0
        self._rest: list[Any] = []

    def write(self, data: Any) -> None:
        view = data.raw() if type(data) is pickle.PickleBuffer else memoryview(data)
        if not self._rest and self._previous.startswith(view, self._agreed):
            self._agreed += len(view)
        else:
            self._rest.append(view)

    def getvalue(self) -> bytes:
        if not self._rest and self._agreed == len(self._previous):
            return self._previous
        return b"".join([memoryview(self._previous)[: self._agreed], *self._rest])


class _Pickler(pickle.Pickler):
    def __init__(self, file: _Output, token_of: Any, reduce: Any) -> None:
        self._token_of, self._reduce = token_of, reduce
        super().__init__(file, 5)

    persistent_id = property(lambda self: self._token_of)
    reducer_override = property(lambda self: self._reduce)
