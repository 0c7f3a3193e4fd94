"""How a worker pickles functions and classes. It imports cloudpickle only if it must."""

from __future__ import annotations

from types import FunctionType, ModuleType

from .generators import reduce_own_generator
from .names import has_a_name
from .sent_code import original_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import MutableMapping
    from typing import Any

_MAX_PLAIN_TYPES = 512
# By name, the types of which some instances have a reducer and others have none.
_MIXED_TYPES = {
    *("function", "method", "_lru_cache_wrapper", "TextIOWrapper", "sentinel"),
    *("Random", "RandomState", "Frozen"),
}


class Reducers:
    """A class or function that came from the parent goes back as its token, and so unaltered."""

    def __init__(self) -> None:
        self.parent_tokens: MutableMapping[Any, int] = {}
        self.plain_types: set[type] = set()  # A pickler need not ask about their instances.
        self._by_value: Any = None

    def reduce(self, obj: Any) -> Any:
        if obj is original_of:
            return NotImplemented
        if type(obj) is FunctionType or isinstance(obj, type):
            if token := self.parent_tokens.get(obj):
                return original_of, (token, obj.__qualname__)
            if obj.__module__ != "__main__" and has_a_name(obj):
                return NotImplemented
            if self._by_value is None:
                from .by_value import ByValue

                self._by_value = ByValue()
                self.plain_types.clear()
        elif parts := reduce_own_generator(obj):
            return parts
        return NotImplemented if self._by_value is None else self._by_value.reduce(obj)

    def note_no_reducer(self, kind: type) -> None:
        """`reduce` had nothing for an instance of this type."""
        if kind.__name__ not in _MIXED_TYPES and not issubclass(kind, type | ModuleType):
            if len(self.plain_types) >= _MAX_PLAIN_TYPES:
                self.plain_types.clear()
            self.plain_types.add(kind)
