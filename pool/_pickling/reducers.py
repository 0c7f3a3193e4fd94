"""How a worker pickles functions and classes. It imports cloudpickle only if it must."""

from __future__ import annotations

from types import FunctionType

from .generators import reduce_own_generator
from .names import has_a_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any


class Reducers:
    """A class or function that came from the parent goes back as its token, and so unaltered."""

    def __init__(self) -> None:
        self.parent_tokens: MutableMapping[Any, int] = {}
        self._by_value: Any = None

    def reduce(self, obj: Any) -> Any:
        if type(obj) is FunctionType or isinstance(obj, type):
            if token := self.parent_tokens.get(obj):
                from .sent_code import original_of

                return original_of, (token, obj.__qualname__)
            if obj.__module__ != "__main__" and has_a_name(obj):
                return NotImplemented
            if self._by_value is None:
                from .by_value import ByValue

                self._by_value = ByValue()
        elif parts := reduce_own_generator(obj):
            return parts
        return NotImplemented if self._by_value is None else self._by_value.reduce(obj)
