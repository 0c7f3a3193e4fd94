"""What pickles call to rebuild objects that pickle itself cannot."""

from __future__ import annotations

import marshal
import os
import sys
from _thread import RLock, allocate_lock
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pickle import loads
    from typing import Any
else:
    from _pickle import loads


def imported(module: str, *attributes: str) -> Any:
    __import__(module)
    found = sys.modules[module]
    for name in attributes:
        found = getattr(found, name)
    return found


def itself(value: Any) -> Any:
    return value


def load_code(version: tuple[int, int], data: bytes) -> Any:
    if version != sys.version_info[:2]:
        raise ImportError(
            "lambdas, closures and __main__ code need the same Python on both sides, but they "
            "come from {}.{} and this is {}.{}".format(*version, *sys.version_info[:2])
        )
    return marshal.loads(data)


def make_namespace(names: dict[str, Any]) -> ModuleType:
    module = ModuleType(str(names.get("__name__")))
    vars(module).update(names)
    return module


def make_empty(kind: Any) -> Any:
    return kind.__new__(kind)


def set_state(obj: object, state: Any) -> None:
    attributes, slots = state if type(state) is tuple else (state, {})
    if attributes:
        vars(obj).update(attributes)
    for name, value in slots.items():
        object.__setattr__(obj, name, value)


def make_lock(reentrant: bool) -> object:
    return RLock() if reentrant else allocate_lock()


def load_frozen(data: bytes, buffers: list[Any]) -> Any:
    return loads(data, buffers=buffers)


class InheritedFd:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def detach(self) -> int:
        return os.dup(self._fd)  # Several objects may each close theirs.


def make_cache(fn: Any, parameters: dict[str, Any]) -> Any:
    import functools

    return functools.lru_cache(**parameters)(fn)
