"""Keeps the results of an automatic chunk as they were when their items returned them.

A later item could change a result. So its record is the result itself if that cannot change, a
copy if all its members are numbers or text, and otherwise a set that holds its pickle.
"""

from __future__ import annotations

import sys
from gc import get_referents

from .._scripts.store import store
from .._transport.codec import INLINE_LIMIT
from .._transport.shortcuts import is_pickled_as_its_dict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NUMBERS = frozenset({type(None), bool, int, float})
_MAX_MEMBERS = 32  # A longer container is quicker to pickle than to look through.
_MEMBER_BYTES = 6


def is_only_attributes(obj: object) -> bool:
    """Whether instances of its class are copied by copying `__dict__`, which runs no code."""
    kind = type(obj)
    has_hooks = hasattr(kind, "__setstate__") or hasattr(kind, "__del__")
    return not has_hooks and is_pickled_as_its_dict(obj)


class Recorder:
    def __init__(self, pack: Callable[[object], object], copies_instances: bool) -> None:
        """`copies_instances` is false if the records must suit `marshal`."""
        self.has_pickles = False
        self._pack = pack
        self._copies_instances = copies_instances
        self._is_copied: dict[type, bool] = {}  # For each class of which one has been pickled.

    def record(self, value: Any) -> tuple[object, int]:
        """The record and roughly its bytes, which fit no chunk if the result can have none."""
        kind = type(value)
        if kind is dict or kind is tuple or kind is list:
            members = value
        elif kind in NUMBERS:
            return value, 0
        elif kind is str or kind is bytes:
            return value, len(value)
        elif self._is_copied.get(kind):
            members = value.__dict__
        else:
            return self._pickle(value)
        if (size := len(members)) > _MAX_MEMBERS:
            return self._pickle(value)
        size *= _MEMBER_BYTES
        for member in members if kind is tuple else get_referents(members):
            if type(member) in NUMBERS:
                continue
            if type(member) is not str and type(member) is not bytes:
                return self._pickle(value)
            size += len(member)
        if members is value:
            return value if kind is tuple else value.copy(), size
        copy = object.__new__(kind)
        copy.__dict__.update(members)
        return copy, size

    def _pickle(self, value: object) -> tuple[object, int]:
        data = self._pack(value)
        if type(data) is not bytes or len(data) >= INLINE_LIMIT:
            return None, sys.maxsize
        if self._copies_instances and (kind := type(value)) not in self._is_copied:
            has_no_reducer = kind in store.reducers.plain_types
            self._is_copied[kind] = has_no_reducer and is_only_attributes(value)
        self.has_pickles = True
        return {data}, len(data)
