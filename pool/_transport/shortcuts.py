"""Quicker ways to pickle two everyday values. Each gives the same copy as pickle's own way."""

from __future__ import annotations

import copyreg

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LONG_TEXT = 16 << 10

# A class with any of these may have state outside `__dict__`, or its own way to be pickled.
_SPECIAL = {
    *("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__"),
    *("__new__", "__slots__", "__getattribute__", "__class__"),
}


def is_pickled_as_its_dict(obj: object) -> bool:
    """Whether pickle takes only the class and `__dict__` of each instance of this one's class."""
    kind = type(obj)
    for base in kind.__mro__[:-1]:
        if not _SPECIAL.isdisjoint(base.__dict__):
            return False
    return (
        kind.__basicsize__ == _Utf16.__basicsize__  # No base that is written in C has fields.
        and kind not in copyreg.dispatch_table
        and object.__getstate__(obj) is getattr(obj, "__dict__", ())
    )


class _Utf16:
    def __init__(self, text: str) -> None:
        self.encoded = text.encode("utf-16-le")

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.encoded, "utf-16-le")


def quicker_text(value: object) -> object:
    """What to pickle for a value. For long text that is not ASCII, UTF-16 beats pickle's UTF-8."""
    if type(value) is not str or len(value) < LONG_TEXT or value.isascii():
        return value
    try:
        # Text that takes four bytes a character, as with emoji, is no quicker in UTF-16.
        return _Utf16(value) if value.__sizeof__() < 4 * len(value) else value
    except UnicodeEncodeError:  # It has a lone surrogate.
        return value
