"""Receives large arrays into private memory.

Setting up pages costs more than the copy does. So memory is used again once nothing refers to the
array that was in it, and the segments that arrays come from stay mapped.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from . import _os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from collections.abc import Callable
    from typing import Any

    from ._segments import SegmentReader


class Landing:
    """Keeps at most `count` of each, and `limit` bytes."""

    def __init__(self, count: int, limit: int = 256 << 20) -> None:
        self._count = count
        self._limit = limit if count else 0
        self._lock = allocate_lock()
        self._targets: dict[Callable[[], object], mmap.mmap] = {}
        self._sources: dict[tuple[int, int], mmap.mmap] = {}

    def read(self, reader: SegmentReader, size: int) -> memoryview:
        with self._lock:
            target, source = self._allocate(size), self._map(reader.segment.fd)
        if source is None:
            reader.readinto(target)
        else:
            _os.prefer_huge_pages(target)
            _os.copy(memoryview(source)[reader.offset :], target)
            reader.offset += size
        return target

    def _allocate(self, size: int) -> memoryview:
        import ctypes
        import mmap
        import weakref

        padded, targets = size + -size % _os.HUGE_PAGE, self._targets
        # Every slice or array of a view keeps its exporter alive, so a dead one has no holders.
        free = [ref for ref, memory in targets.items() if ref() is None and len(memory) == padded]
        memory = targets.pop(free[0]) if free else mmap.mmap(-1, padded, mmap.MAP_PRIVATE)
        exporter = (ctypes.c_char * padded).from_buffer(memory)
        # The bound method, since a reference would hash as the exporter does, which is not at all.
        self._keep(targets, weakref.ref(exporter).__call__, memory)
        return memoryview(exporter).cast("B")[:size]

    def _map(self, fd: int) -> mmap.mmap | None:
        status = os.fstat(fd)
        if not _os.LINUX or status.st_size > self._limit:
            return None
        key = status.st_ino, status.st_size
        mapping = self._sources.pop(key, None) or _os.map_populated(fd, status.st_size)
        self._keep(self._sources, key, mapping)
        return mapping

    def _keep(self, kept: dict[Any, mmap.mmap], key: object, memory: mmap.mmap) -> None:
        kept[key] = memory
        while len(kept) > self._count or sum(map(len, kept.values())) > self._limit:
            del kept[next(iter(kept))]

    def trim(self) -> None:
        with self._lock:
            self._targets.clear()
            self._sources.clear()
