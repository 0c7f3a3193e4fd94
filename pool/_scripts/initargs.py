"""Pickles an initializer's arguments as multiprocessing does for a child that it spawns.

Its locks, queues and values then cross, by name or as descriptors that workers inherit.
"""

from __future__ import annotations

from multiprocessing import context, reduction
from typing import Any

from .._pickling.makers import InheritedFd
from .._pickling.reducers import Reducers
from .._transport.codec import Packer


class _Child(Reducers):
    """Stands for the `Popen` of the child that is being spawned."""

    DupFd = InheritedFd

    def __init__(self, others: Reducers) -> None:
        super().__init__()
        self.fds: list[int] = []
        self._others = others

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.append(fd)
        return fd

    def reduce(self, obj: Any) -> Any:
        parts = self._others.reduce(obj)
        reducer = reduction.ForkingPickler._extra_reducers.get(type(obj))  # type: ignore[attr-defined]
        if type(obj).__module__ == "multiprocessing.synchronize" and _is_for_forks(obj):
            raise TypeError("this lock, queue or value was made in a fork context")
        return reducer(obj) if reducer and parts is NotImplemented else parts


def _is_for_forks(lock: Any) -> bool:
    return hasattr(lock, "_semlock") and lock._semlock.name is None


def pack_initargs(value: object, packer: Packer) -> tuple[bytes, tuple[int, ...]]:
    """The pickle, and the descriptors that a worker must have open to load it."""
    if not packer.shares_memory:
        return packer.pack_inline(value), ()
    child = _Child(packer.by_value)
    context.set_spawning_popen(child)  # type: ignore[arg-type]
    try:
        return Packer(True, child).pack_inline(value), tuple(child.fds)
    finally:
        context.set_spawning_popen(None)
