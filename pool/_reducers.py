"""How a worker pickles functions and classes. It imports cloudpickle only if it must."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FUNCTION = type(lambda: None)


class Reducers:
    _by_value: Reducers | None = None

    def reduce(self, obj: Any) -> Any:
        if self._by_value is None:
            if not (type(obj) is _FUNCTION or isinstance(obj, type)) or _has_a_name(obj):
                return NotImplemented
            from ._by_value import ByValue

            self._by_value = ByValue()
        return self._by_value.reduce(obj)


def _has_a_name(obj: Any) -> bool:
    """Whether plain pickle can refer to it. If so, a worker need not import cloudpickle."""
    found: Any = sys.modules.get(obj.__module__) if obj.__module__ != "__main__" else None
    for name in obj.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is obj
