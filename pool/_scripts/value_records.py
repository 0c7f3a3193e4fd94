"""Makes the record of a value that is data, and notices when the value has changed."""

from __future__ import annotations

import pickle
import threading
from typing import Any

from .._pickling.makers import itself, make_empty
from .._pickling.members import ATOMS, fingerprint, is_lock, kind_of
from .check import Check, is_immutable
from .entries import Entry, Form, are_same, parts_of
from .record import Record, failure_text

_CONTAINERS = (dict, list, set)
_TRIES = 3


def update_value(check: Check, entry: Entry) -> Entry:
    """If a part cannot cross, this may change the entry's form to MEMBERS instead."""
    obj, old = entry.obj, entry.record
    parts = None if entry.form is Form.WHOLE else parts_of(obj)
    if are_same(parts, entry.parts):
        return entry
    if entry.form is Form.WHOLE:
        check.in_progress.add(entry)
    record, children, immutable = _describe(check, entry, parts)
    check.in_progress.discard(entry)
    if record.error and entry.form is Form.CONTENTS and _may_cross_in_parts(check, obj):
        entry.form, entry.parts = Form.MEMBERS, None
        return entry
    if old is not None and (record.make, record.contents) == (old.make, old.contents):
        return entry
    if old is not None and entry.form is Form.WHOLE:
        entry = check.entries.replace(entry)
        entry.checked_at, record.token = check.now, entry.token
    entry.children, entry.parts = children, parts if immutable else None
    entry.is_constant = entry.form is Form.WHOLE and immutable and _is_constant(obj)
    if entry.path is not None and not (record.error and _needs_its_parent(obj)):
        _let_worker_keep_its_own(check, entry, record, first=old is None)
    entry.publish(record)
    return entry


def _are_atoms(parts: list[Any] | None) -> bool:
    return parts is not None and ATOMS.issuperset(map(type, parts))


def _has_no_state(obj: object) -> bool:
    """Whether it has no state that a worker could use, so a new one does as well as a copy."""
    return type(obj) in (object, threading.local) or is_lock(obj) or kind_of(obj) == "SystemRandom"


def _is_constant(obj: object) -> bool:
    return is_immutable(type(obj)) or _has_no_state(obj)


def _describe(check: Check, entry: Entry, parts: Any) -> tuple[Record, list[Entry], bool]:
    obj, kind, token = entry.obj, type(entry.obj), entry.token
    old = entry.record or Record(token)
    if _has_no_state(obj) and not is_lock(obj):
        entry.is_generator = False
        return Record(token, make=pickle.dumps((kind,), 5)), [], True
    for _ in range(_TRIES):
        children: list[Entry] = []
        try:
            if entry.form is Form.WHOLE:
                make, immutable = check.dump((itself, obj), entry, children, old.make)
                return Record(token, make=make), children, immutable
            make, _ = check.dump((make_empty, kind), entry, children)
            contents = obj.copy() if kind in _CONTAINERS else dict(obj.__getstate__() or {})
            if kind in _CONTAINERS and _are_atoms(parts):
                data, immutable = pickle.dumps(contents, 5), True
            else:
                data, immutable = check.dump(contents, entry, children, old.contents)
            return Record(token, make=make, contents=data), children, immutable
        except Exception as error:
            reason = failure_text(error)
            # An executor checks from its own thread, while the program may be changing the value.
            if "during iteration" not in reason:
                break
    return Record(token, error=reason), [], False


def _may_cross_in_parts(check: Check, obj: object) -> bool:
    """Such a container may hold settings beside a connection, and they must still cross."""
    return type(obj) in (dict, list) or check.entries.is_definition(type(obj))


def _needs_its_parent(obj: object) -> bool:
    """A worker's own queue or shared value would be cut off from the one that the program uses."""
    return type(obj).__module__.startswith("multiprocessing.") and "Lock" not in kind_of(obj)


def _let_worker_keep_its_own(check: Check, entry: Entry, record: Record, first: bool) -> None:
    """Let a worker keep the object that its top level made, so that nothing is lost in a copy."""
    obj = entry.obj
    record.path, record.kind = entry.path, kind_of(obj)
    # Only a global is sure to be the counterpart of the worker's, and so safe to refill.
    refill = entry.form is Form.CONTENTS and len(entry.path or ()) == 2
    record.prefer_own = bool(record.error or refill or _has_no_state(obj))
    if record.error:
        entry.children, entry.is_constant = check.definitions_in([obj]), True
    elif first and type(obj) in _CONTAINERS and _are_atoms(entry.parts):
        record.digest = fingerprint(obj, None)
    elif first and not _has_no_state(obj):
        _add_digest(check, entry, record)


def _add_digest(check: Check, entry: Entry, record: Record) -> None:
    named: dict[int, Entry] = {}
    tracked = dict(check.entries.by_id)

    def token_of(part: object) -> int | None:
        if (child := tracked.get(id(part))) is None or child.form is None:
            return None
        if is_immutable(type(part)) and child.form is Form.WHOLE:
            return None
        if child.path is not None or id(part) in check.imported:
            return named.setdefault(child.token, child).token
        if not (child.is_constant or check.entries.is_definition(part)):
            raise ValueError("The worker's own value would not follow changes to this part")
        return None

    record.digest = fingerprint(entry.obj, token_of)
    record.digest_tokens = list(named)
    entry.children += named.values()
