"""Receives large arrays into private memory.

Setting up pages costs more than the copy does. So memory is used again once nothing refers to the
array that was in it, and the segments that payloads come in stay mapped.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from .._platform import system
from .segments import MAX_KEPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from collections.abc import Callable
    from typing import Any


class ArrayBuffers:
    """Keeps the memory of at most `count` arrays, and `limit` bytes of arrays and of segments."""

    def __init__(self, count: int, limit: int = 256 << 20) -> None:
        self._count = count
        self._limit = limit if count else 0
        self._lock = allocate_lock()
        self._targets: dict[Callable[[], object], mmap.mmap] = {}
        self._sources: dict[tuple[int, int, int], mmap.mmap] = {}

    def allocate(self, size: int) -> memoryview:
        import ctypes
        import mmap
        import weakref

        padded, targets = size + -size % system.HUGE_PAGE, self._targets
        with self._lock:
            # Every view of an array keeps its exporter alive, so a dead exporter's memory is free.
            free = [ref for ref, kept in targets.items() if ref() is None and len(kept) == padded]
            memory = targets.pop(free[0]) if free else mmap.mmap(-1, padded, mmap.MAP_PRIVATE)
            exporter = (ctypes.c_char * padded).from_buffer(memory)
            # The key is the reference's method, since the reference itself cannot be hashed.
            self._keep(targets, weakref.ref(exporter).__call__, memory, self._count)
        return memoryview(exporter).cast("B")[:size]

    def map(self, fd: int) -> memoryview:
        """The whole of a segment, whose descriptor may then be closed."""
        status = os.fstat(fd)
        # macOS gives all shared memory the same inode number.
        if not system.LINUX or status.st_size > self._limit:
            return memoryview(system.map_shared(fd, status.st_size))
        key = status.st_dev, status.st_ino, status.st_size
        with self._lock:
            mapping = self._sources.pop(key, None) or system.map_shared(fd, status.st_size)
            self._keep(self._sources, key, mapping, max(self._count, MAX_KEPT))
            return memoryview(mapping)

    def _keep(self, kept: dict[Any, mmap.mmap], key: object, memory: mmap.mmap, count: int) -> None:
        kept[key] = memory
        while len(kept) > count or sum(map(len, kept.values())) > self._limit:
            del kept[next(iter(kept))]

    def trim(self) -> None:
        with self._lock:
            self._targets.clear()
            self._sources.clear()
