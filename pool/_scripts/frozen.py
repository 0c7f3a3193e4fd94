"""Copies items as they are taken from an iterator, which may go on to change them."""

from __future__ import annotations

import io
import itertools
import pickle
from collections.abc import Collection
from typing import Any

from .._pickling.exceptions import reduce_exception
from .._pickling.makers import load_frozen
from .._pickling.members import ATOMS
from .entries import Entries, Entry


class Frozen:
    """A pickled item, which a worker unpickles along with the message that holds it."""

    def __init__(self, data: bytes, buffers: list[bytes | bytearray], entries: list[Entry]) -> None:
        self.data, self.buffers, self.entries = data, buffers, entries

    def __reduce__(self) -> tuple[Any, ...]:
        return load_frozen, (
            pickle.PickleBuffer(self.data),
            [*map(pickle.PickleBuffer, self.buffers)],
        )


def may_reuse_items(items: object) -> bool:
    return not isinstance(items, Collection | itertools.repeat)


class Freezer(pickle.Pickler):
    """For one source. What is equal to the item before shares its memory."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._before: dict[object, Any] = {}
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        super().__init__(self._file, 5, buffer_callback=self._buffers.append)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            return reduce_exception(obj, True)
        return self._entries.reduce(obj)

    def freeze(self, item: Any) -> Any:
        if type(item) in ATOMS or (type(item) is tuple and ATOMS.issuperset(map(type, item))):
            return item
        referred_to = self._entries.referred_to.entries
        try:
            self.dump(item)
            buffers = [self._copy(at, buffer.raw()) for at, buffer in enumerate(self._buffers)]
            return Frozen(self._share("item", self._file.getvalue()), buffers, referred_to.copy())
        except Exception:
            return item  # It holds a SharedBuffer, or its task will fail with the reason.
        finally:
            referred_to.clear()
            self._buffers.clear()
            self._file.seek(0)
            self._file.truncate()
            self.clear_memo()

    def _copy(self, place: int, view: memoryview) -> Any:
        return self._share(place, bytes(view) if view.readonly else bytearray(view))

    def _share(self, place: object, data: Any) -> Any:
        before = self._before.get(place)
        if type(before) is not type(data) or before != data:
            self._before[place] = data
        return self._before[place]
