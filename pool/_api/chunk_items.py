"""Pickles the items of an automatic chunk, so that each gets a copy of all that it could change.

One pickle of all the items is several times quicker than one of each. It will do if they share
nothing that can change.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from enum import Enum
from gc import get_referents
from pickle import Pickler
from time import monotonic
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

from .._engine.packing import Packing
from .._pickling.members import ATOMS
from .._scripts.entries import Entries
from .._scripts.frozen import Frozen
from .._worker.chunk_records import NUMBERS, is_only_attributes
from .._worker.chunks import ARGUMENT, MAX_BYTES, PICKLED_CALL
from .chunk_sizes import BUSY_TIME

_IMMUTABLE = ATOMS | {date, datetime, time, timedelta}
_CONTAINERS = frozenset({tuple, list, dict, set, frozenset})


class PackedItems(NamedTuple):
    length: int  # How many of the items, from the first, it holds.
    size: int  # In bytes.
    form: int
    content: object
    needs: Frozen | None = None  # Brings along what the items need of the script.


def pack_items(packing: Packing, fn: Any, items: Sequence[Any], form: int) -> PackedItems:
    """Packs as many of the items as fit in a chunk."""
    if _keeps_no_state(fn):
        if type(items) is range:
            return PackedItems(len(items), 0, form, items)
        # Trying two items first saves pickling all of them in vain.
        together = _Together(packing.entries)
        if together.freeze(items[:2]) and (frozen := together.freeze(items)):
            return PackedItems(len(items), len(frozen.data), form, frozen)
    rows = zip(items, strict=True) if form == ARGUMENT else items
    calls, needs = packing.pack_each(fn, rows, MAX_BYTES, monotonic() + BUSY_TIME)
    return PackedItems(len(calls), sum(map(len, calls)), PICKLED_CALL, calls, needs)


class _Together(Pickler):
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._plain_classes: set[type] = set()
        self._file = _SmallFile()
        super().__init__(self._file, 5)

    def reducer_override(self, obj: Any) -> Any:
        return NotImplemented if type(obj) in self._plain_classes else self._reduce(obj)

    def _reduce(self, obj: Any) -> Any:
        parts = self._entries.reduce(obj)
        if parts is NotImplemented and is_only_attributes(obj):
            self._plain_classes.add(type(obj))
        return parts

    def freeze(self, items: Sequence[Any]) -> Frozen | None:
        """None if the items are too large, cannot be pickled, or may share something."""
        referred_to = self._entries.referred_to.entries
        try:
            self.dump(items)
            # The memo lists every object but numbers, so for those it saves a look at each item.
            only_numbers = type(items[0]) in NUMBERS and len(self.memo.copy()) == 1
            if only_numbers or self._share_nothing(items):
                return Frozen(bytes(self._file), [], referred_to.copy())
        except KeyboardInterrupt:
            raise
        except BaseException:
            pass  # If an item is at fault, it fails with the reason as a task of its own.
        finally:
            referred_to.clear()
            self._file.clear()
            self.clear_memo()
        return None

    def _share_nothing(self, level: Sequence[Any]) -> bool:
        """Looks at one level of nesting at a time, which keeps the loops in C."""
        seen: set[int] = set()
        in_tuples = 0
        while True:
            present = set(map(type, level))
            # Classes and the members of enums cross by name.
            kinds = {kind for kind in present - _IMMUTABLE if not issubclass(kind, type | Enum)}
            if not kinds:
                return True
            if not kinds <= _CONTAINERS | self._plain_classes:
                return False
            # A tuple may be repeated. If it holds something that can change, so is that.
            tuples = _select(level, present, kinds & {tuple})
            others = _select(level, present, kinds - {tuple})
            in_tuples += sum(map(len, tuples))
            expected = len(seen) + len(others)
            seen.update(map(id, others))
            if len(seen) < expected or in_tuples > MAX_BYTES:
                return False
            level = get_referents(*tuples, *others)


class _SmallFile(bytearray):
    """Pickle writes every 64 KiB, so this stops it early on items that are too large."""

    def write(self, data: Any) -> None:
        if len(self) + memoryview(data).nbytes > MAX_BYTES:
            raise OverflowError("too large for a chunk")
        self.extend(data)


def _select(values: Sequence[Any], present: set[type], wanted: set[type]) -> Sequence[Any]:
    if wanted == present:
        return values
    return [value for value in values if type(value) in wanted] if wanted else ()


def _keeps_no_state(fn: object) -> bool:
    """Whether items cannot tell that they share one copy of `fn`, where each would get its own."""
    if type(fn) is functools.partial:
        bound = [*fn.args, *fn.keywords.values()]
        return _keeps_no_state(fn.func) and ATOMS.issuperset(map(type, bound))
    if type(fn) is BuiltinFunctionType:
        return type(fn.__self__) is ModuleType
    return isinstance(fn, FunctionType | MethodDescriptorType | str | type)
