"""What a call needs of the script, and a quick test that an earlier call's needs still hold."""

from __future__ import annotations

import sys
from operator import is_
from typing import Any

from .._pickling.members import ABSENT
from .entries import Entry, Scope, Variable, parts_of
from .record import Record

Key = tuple[int, str]  # A namespace's token, and a name in it.

_MAX_QUICK_PARTS = 1000  # A larger value gets a full check, whose cost is reported.


class Needs:
    """What one call needs, as it was at the check. While this exists, workers keep all of it."""

    def __init__(self) -> None:
        self.records: dict[Entry, tuple[int, Record]] = {}
        self.reads: dict[Key, tuple[Variable, Entry | None]] = {}
        self.writes: dict[Key, Variable] = {}
        self.assigned: set[Key] = set()  # By the callable, or by functions that it names.
        self.attribute_writes: set[str] = set()


class ReusableNeeds:
    """Needs, with all that they were worked out from."""

    def __init__(self, needs: Needs, lookups: dict[tuple[Scope, str], object]) -> None:
        self.needs = needs
        self._modules = len(sys.modules)
        self._globals = [
            (id(scope.obj), scope, name, value, scope.variables.get(name))
            for (scope, name), value in lookups.items()
        ]
        self._changeable = [
            (entry, entry.version, entry.parts if _is_quick(entry) else None)
            for entry in needs.records
            if not entry.is_constant
        ]

    def still_hold(self, since: float, snapshots: dict[int, dict[str, Any]]) -> bool:
        """False if anything has changed, or if only a full check can tell."""
        for key, scope, name, value, variable in self._globals:
            now = snapshots.get(key, scope.obj).get(name, ABSENT)
            if now is not value or scope.variables.get(name) is not variable:
                return False
        then: list[object] = []
        now = []
        for entry, version, parts in self._changeable:
            if entry.version != version or entry.is_replaced:
                return False
            if entry.checked_at <= since:
                if parts is None:
                    return False
                then += parts
                now += parts_of(entry.obj)
                if len(now) != len(then):
                    return False
        return all(map(is_, then, now)) and len(sys.modules) == self._modules


def _is_quick(entry: Entry) -> bool:
    return entry.parts is not None and len(entry.parts) <= _MAX_QUICK_PARTS
