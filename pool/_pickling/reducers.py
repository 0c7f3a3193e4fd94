"""How a worker pickles functions and classes. It imports cloudpickle only if it must."""

from __future__ import annotations

import os
import sys
from types import FunctionType

from .generators import reduce_own_generator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

MAIN_NAMES = ("__main__", "__mp_main__")


class Reducers:
    """A class or function that came from the parent goes back as its token, and so unaltered."""

    def __init__(self) -> None:
        self.borrowed: MutableMapping[Any, int] = {}
        self._by_value: Any = None

    def reduce(self, obj: Any) -> Any:
        if type(obj) is FunctionType or isinstance(obj, type):
            if token := self.borrowed.get(obj):
                return given_back, (token, obj.__qualname__)
            if obj.__module__ != "__main__" and has_a_name(obj):
                return NotImplemented
            if self._by_value is None:
                from .by_value import ByValue

                self._by_value = ByValue()
        elif parts := reduce_own_generator(obj):
            return parts
        return NotImplemented if self._by_value is None else self._by_value.reduce(obj)


def given_back(token: int, name: str) -> Any:
    from .._scripts.entries import lent

    if (obj := lent.get(token)) is None:
        raise LookupError(f"{name} has been redefined or deleted since it was sent")
    return obj


def has_a_name(obj: Any) -> bool:
    """Whether plain pickle can refer to this function or class."""
    found: Any = sys.modules.get(obj.__module__)
    for name in getattr(obj, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, name, None)
    return found is obj


def is_installed(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    standard = os.path.join(os.path.dirname(getattr(os, "__file__", "?")), "")
    return file.startswith(standard) or f"-packages{os.sep}" in file
