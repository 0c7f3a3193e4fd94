"""Finds all that a call needs of the script, and sends a worker the part that it lacks."""

from __future__ import annotations

import logging
import pickle
import weakref
from collections import Counter
from collections.abc import Iterable
from time import thread_time
from types import FunctionType, ModuleType
from typing import Any

from .._pickling.generators import count_copy
from .._pickling.members import ABSENT, is_small_atom, kind_of
from .bytecode import Uses
from .check import Check
from .code_records import update_members, update_scope
from .entries import CACHE_WRAPPER, Entries, Entry, Form, Scope, Variable
from .needs import Key, Needs, ReusableNeeds
from .record import MAIN, Record, cannot_cross
from .value_records import update_value

_SLOW_CHECK = 0.001
_WORTH_TIMING = 0.0001
_MAX_REUSED = 256
_NEVER_SENT = {"__builtins__", "__spec__", "__loader__", "In", "Out"}

_log = logging.getLogger("glasspool")


class Variables:
    """One pool's view of the script."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries
        self.pinned: set[Key] = set()  # What the initializer assigns.
        self.calls = 0  # That have needed the script.
        self._calls_at_last_check = 0
        self._slow_checks: Counter[str] = Counter()
        self._reusable: dict[tuple[Entry, ...], ReusableNeeds] = {}  # By their roots.

    def pin(self, names: set[Key]) -> None:
        if not names <= self.pinned:
            self.pinned |= names
            self._reusable.clear()

    def needs_at_start(
        self, roots: list[Entry], since: float, snapshots: dict[int, dict[str, Any]]
    ) -> Needs:
        """As `needs`, for a worker whose initializer has assigned nothing yet."""
        pinned, self.pinned = self.pinned, set()
        self._reusable.clear()
        try:
            return self.needs(roots, since, snapshots)
        finally:
            self.pinned = pinned
            self._reusable.clear()

    def needs(
        self, roots: list[Entry], since: float, snapshots: dict[int, dict[str, Any]]
    ) -> Needs:
        """Raises `SerializationError` if the call is sure to want a global that cannot cross."""
        key = tuple(roots)
        if (earlier := self._reusable.get(key)) and earlier.still_hold(since, snapshots):
            return earlier.needs
        check = Check(self.entries, since, snapshots, _update)
        walk = _Walk(check, self.pinned)
        for root in roots:
            self.entries.keep(root)
        walk.run(roots)
        for cache in walk.caches:
            _follow_inputs(check, cache, self.pinned)
            walk.include(cache)
        walk.raise_if_any_cannot_cross(roots)
        self._report_cost(walk.costs)
        if walk.found_changes or len(self._reusable) >= _MAX_REUSED:
            self._reusable.clear()  # They would keep replaced values alive.
            self.entries.forget_replaced()
        if not (walk.caches or walk.reads_any_name) and self.entries.are_kept(roots):
            self._reusable[key] = ReusableNeeds(walk.needs, walk.lookups)
        return walk.needs

    def _report_cost(self, costs: Counter[str]) -> None:
        if not costs:
            return
        calls, self._calls_at_last_check = self.calls - self._calls_at_last_check, self.calls
        each = costs.total() / max(calls, 1)
        [(name, _)] = costs.most_common(1)
        self._slow_checks[name] += each > _SLOW_CHECK
        # Warn at the second slow check, so that one garbage collection does not count.
        if each > _SLOW_CHECK and self._slow_checks[name] == 2:
            _log.warning(
                "Checking the global %r for changes adds %.1f ms to each call that uses it. "
                "To avoid that, move it to a module, or set it in the pool's initializer.",
                name,
                each * 1000,
            )


def _update(check: Check, entry: Entry) -> Entry:
    if isinstance(entry, Scope):
        update_scope(check, entry)
    if entry.form in (Form.WHOLE, Form.CONTENTS):
        entry = update_value(check, entry)
    if entry.form is Form.MEMBERS:
        update_members(check, entry)
    return entry


def _follow_inputs(check: Check, cache: Entry, pinned: set[Key]) -> None:
    """Have workers empty an `lru_cache` if its inputs changed, or the parent's was emptied."""
    walk = _Walk(check, pinned)
    walk.run([cache])
    versions = [v for e, (v, _) in walk.needs.records.items() if type(e.obj) is not CACHE_WRAPPER]
    inputs = versions, [variable.number for variable, _ in walk.needs.reads.values()]
    size = cache.obj.cache_info().currsize
    old_inputs, old_size = cache.cache_inputs or (inputs, size)
    cache.cache_inputs = inputs, size
    if inputs != old_inputs or size < old_size:
        cache.cache_generation += 1
        update_members(check, cache)


class _Walk:
    """Visits everything that some entries lead to.

    A global that a function names is certain to be wanted if only functions lead to it. One that is
    reached through a class or a value may never be, so it fails a task only if the task reads it.
    """

    def __init__(self, check: Check, pinned: set[Key]) -> None:
        self.needs = Needs()
        self.caches: list[Entry] = []
        self.costs: Counter[str] = Counter()  # Of checks that found no change, by global.
        self.found_changes = False
        self.lookups: dict[tuple[Scope, str], object] = {}  # The globals that it has consulted.
        self.reads_any_name = False
        self._check = check
        self._pinned = pinned
        self._certain: list[tuple[Entry, str]] = []
        self._possible: list[tuple[Entry, str]] = []
        self._wanted: dict[Key, tuple[Entry, str]] = {}  # With the function that reads it.

    def run(self, roots: list[Entry]) -> None:
        self._certain += [(root, getattr(root.obj, "__name__", "")) for root in roots]
        for entries, certain in ((self._certain, True), (self._possible, False)):
            for entry, name in entries:
                if entry not in self.needs.records:
                    self._visit(entry, name, certain)

    def include(self, entry: Entry) -> None:
        assert entry.record is not None
        self.needs.records[entry] = entry.version, entry.record

    def _timed_refresh(self, entry: Entry, name: str) -> Entry:
        # CPU time, so that a busy machine does not make a small value seem costly.
        version, began = entry.version, thread_time()
        current = self._check.refresh(entry)
        if current.version != version:
            self.found_changes = True
        elif (cost := thread_time() - began) > _WORTH_TIMING:
            self.costs[name] += cost  # type: ignore[assignment]
        return current

    def _visit(self, entry: Entry, name: str, certain: bool) -> None:
        # The entry that holds this one has checked it already, and replaced it if it changed.
        if entry.form is not Form.WHOLE:
            self._timed_refresh(entry, name)
        self.include(entry)
        kind = type(entry.obj)
        if kind is CACHE_WRAPPER and entry.form is Form.MEMBERS:
            self.caches.append(entry)
        certain = certain and (kind is FunctionType or kind is CACHE_WRAPPER)
        (self._certain if certain else self._possible).extend((c, name) for c in entry.children)
        if entry.path is not None:
            self._possible.append((self._check.entries.main_scope(), name))
        if isinstance(entry, Scope):
            if entry.is_used_as_module:
                self._read_all(entry, object)
        elif entry.scope is not None:
            for looked_up in entry.looked_up_names:
                if _is_code(self._look_up(entry.scope, looked_up)):
                    self._read(entry.scope, looked_up)
            if entry.uses is not None:
                self._follow(entry.scope, entry.uses, entry.obj.__qualname__ if certain else None)

    def _follow(self, scope: Scope, uses: Uses, reader: str | None) -> None:
        """`reader` names the function, if the task is certain to want it."""
        for name in uses.reads:
            # A name that is missing is a built-in, unless the script has deleted it.
            is_bound = self._look_up(scope, name) is not ABSENT
            if is_bound or name in scope.names_seen or name in self._deleted(scope):
                self._read(scope, name, reader)
        for name in uses.writes:
            variable = self.needs.writes[scope.token, name] = self._variable(scope, name)
            # Send the parent's value if that is cheap, so that it cannot later undo the task's.
            if variable.entry is not None or is_small_atom(variable.value):
                self._read(scope, name)
            if reader:
                self.needs.assigned.add((scope.token, name))
        if reader:
            self.needs.attribute_writes |= uses.attribute_writes
        for name in uses.quoted:
            if self._look_up(scope, name) is not ABSENT:
                self._read(scope, name)
        if uses.evaluates:
            self._read_all(scope, object)
        elif "__subclasses__" in uses.attributes or (
            scope.token == MAIN and not uses.attributes.isdisjoint(scope.source.set_up_names)
        ):
            self._read_all(scope, type)

    def _look_up(self, scope: Scope, name: str) -> object:
        value = self._check.values_of(scope).get(name, ABSENT)
        return self.lookups.setdefault((scope, name), value)

    def _variable(self, scope: Scope, name: str) -> Variable:
        return scope.variable(name, self._look_up(scope, name))

    def _deleted(self, scope: Scope) -> Iterable[str]:
        script = self._check.entries.script
        return script.assigned_later if script and scope.token == MAIN else ()

    def _read_all(self, scope: Scope, kind: type) -> None:
        self.reads_any_name = True
        for name, value in list(self._check.values_of(scope).items()):
            if not name.startswith("_") and issubclass(type(value), kind):
                self._read(scope, name)

    def _read(self, scope: Scope, name: str, reader: str | None = None) -> None:
        key = scope.token, name
        if key in self._pinned or (key in self.needs.reads and not reader):
            return
        if name in _NEVER_SENT and (name.startswith("_") or "_ih" in scope.obj):
            return
        variable, entry = self._variable(scope, name), None
        if variable.value is not ABSENT:
            entry = self._check.entries.entry_of(variable.value)
            if entry.form is None:
                entry = self._check.current(variable.value)
            entry = variable.entry = self._timed_refresh(entry, name)
            (self._certain if reader else self._possible).append((entry, name))
            if reader:
                self._wanted[key] = entry, reader
        self._possible.append((scope, name))
        self.needs.reads[key] = variable, entry

    def raise_if_any_cannot_cross(self, roots: list[Entry]) -> None:
        for root in roots:
            if reason := _why_it_cannot_cross(root):
                raise pickle.PicklingError(f"{kind_of(root.obj)} cannot cross: {reason}")
        for key, (entry, reader) in self._wanted.items():
            if (reason := _why_it_cannot_cross(entry)) and key not in self.needs.assigned:
                what = f"{key[1]!r}, which {reader} uses,"
                raise cannot_cross(what, reason)


def _why_it_cannot_cross(entry: Entry) -> str | None:
    return entry.record.error if entry.record and entry.record.path is None else None


def _is_code(value: object) -> bool:
    kind = type(value)
    return issubclass(kind, type | FunctionType | ModuleType) or kind.__module__ == "typing"


class Copies:
    """What one worker has been sent."""

    def __init__(self) -> None:
        self._versions: dict[int, tuple[int, weakref.ref[Entry]]] = {}
        self._variables: dict[Key, tuple[int, int | None, int]] = {}
        self._assigned_over: dict[Key, int] = {}  # Not sent, but its tasks have assigned them.
        self._dropped: list[int] = []
        self._last: weakref.ref[Needs] | None = None

    def update(self, needs: Needs) -> bytes:
        """The body of a VARIABLES frame, or nothing if the worker has all that a call needs."""
        if self._last is not None and self._last() is needs:
            return b""
        self._last = weakref.ref(needs)
        dropped = self._take_dropped()
        records, copy_numbers = self._new_records(needs)
        variables = self._new_variables(needs)
        if not (dropped or records or variables):
            return b""
        return pickle.dumps((dropped, records, copy_numbers, variables), 5)

    def _take_dropped(self) -> list[int]:
        dropped = []
        while self._dropped:
            token = self._dropped.pop()
            if token != MAIN and token in self._versions and self._versions[token][1]() is None:
                del self._versions[token]
                dropped.append(token)
        if dropped:
            gone = set(dropped)
            self._variables = {k: v for k, v in self._variables.items() if k[0] not in gone}
        return dropped

    def _new_records(self, needs: Needs) -> tuple[list[Record], dict[int, int]]:
        records, copy_numbers, drop = [], {}, self._dropped.append
        for entry, (version, record) in needs.records.items():
            token = entry.token
            if (sent := self._versions.get(token)) is None or sent[0] != version:
                watch = weakref.ref(entry, lambda _, token=token: drop(token))  # type: ignore[misc]
                self._versions[token] = version, watch
                records.append(record)
                if entry.is_generator:
                    copy_numbers[token] = count_copy(entry.obj)
        return records, copy_numbers

    def _new_variables(self, needs: Needs) -> list[tuple[int, str, int | None, bool, bool]]:
        variables = []
        for key, (variable, entry) in needs.reads.items():
            # A change in place also binds the name again, in case a task has assigned it.
            version = needs.records[entry][0] if entry and entry.form is Form.CONTENTS else 0
            state = variable.number, entry.token if entry else None, version
            if self._variables.get(key) != state:
                self._variables[key] = state
                unless_assigned = self._assigned_over.pop(key, None) == variable.number
                variables.append((*key, state[1], unless_assigned, key in needs.assigned))
        for key, variable in needs.writes.items():
            if key not in needs.reads and self._variables.get(key, [0])[0] != variable.number:
                self._assigned_over[key] = variable.number
        return variables
