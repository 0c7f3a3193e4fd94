"""Pickles the values of one message separately, so that one which cannot cross fails alone."""

from __future__ import annotations

from .codec import LARGE, Payload, loads


class Unloadable:
    """Arrives in place of a value that cannot be unpickled."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class _Pickled:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple[object, ...]:
        return _load, (self._data,)


def separate(value: object, packed: bytes | Payload) -> object:
    """What to put in the message for a value, given its own pickle."""
    if isinstance(packed, bytes):
        return _Pickled(packed)
    if packed.shared or packed.size >= LARGE:
        return value  # As part of the message, it crosses without a further copy.
    return _Pickled(b"".join(packed.pieces))


def _load(data: bytes) -> object:
    try:
        return loads(data)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Unloadable(error)
