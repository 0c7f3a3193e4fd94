"""Reusable shared memory through which large payloads are copied.

A segment starts with the length of its payload. The receiver sets that to zero once it has copied
the payload out, so reuse needs no reply. Long copies release the GIL.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from .._platform import system
from .shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from collections.abc import Iterable

MAX_KEPT = 16  # Each segment takes a descriptor.
START = 4096  # Where the payload begins.
_STEP = 1 << 30  # The kernel moves less than 2 GiB a call.


class Segment(Descriptor):
    """Its size is fixed, since macOS cannot change it."""

    def __init__(self, size: int) -> None:
        self.fd = -1  # For `__del__`, if no memory can be had.
        # Rounded up by at most an eighth, so that payloads of about one size can share it.
        self.capacity = size + -size % (1 << max(size.bit_length() - 4, 0))
        super().__init__(system.shared_memory(START + self.capacity))
        self._memory = system.map_shared(self.fd, START + self.capacity)
        self._written = self._mapped = 0  # Ends of the pages that exist, and that are mapped.

    @property
    def length(self) -> int:
        return header_of(self._memory)[0]

    @length.setter
    def length(self, length: int) -> None:
        header_of(self._memory)[0] = length

    def fill(self, pieces: Iterable[memoryview]) -> None:
        if self._mapped < self._written:
            self._remap(populate=True)
        offset = START
        for piece in pieces:
            end = offset + len(piece)
            if system.LINUX and end > self._written:
                # Faster on new pages, and a lack of memory is then an error, not a bus error.
                while piece:
                    piece = piece[os.pwrite(self.fd, piece[:_STEP], end - len(piece)) :]
            else:
                system.copy(piece, memoryview(self._memory)[offset:end])
            offset = end
        if system.LINUX:
            self._written = max(self._written, offset)
        else:
            self._remap(populate=False)  # Off Linux, mapped pages count in `memory_limit`.

    def _remap(self, populate: bool) -> None:
        size = self._written if populate else START + self.capacity
        self._memory, self._mapped = system.map_shared(self.fd, size, populate), self._written


class Segments:
    """The segments that one process sends with. Keeps at most `count`, and `limit` bytes."""

    def __init__(self, count: int, limit: int = 512 << 20) -> None:
        self._count = count
        self._limit = limit
        self._lock = allocate_lock()
        self._kept: list[Segment] = []  # Least recently used first.

    @property
    def nbytes(self) -> int:
        return sum(segment.capacity for segment in self._kept.copy())

    def store(self, pieces: Iterable[memoryview], size: int) -> Segment:
        segment = self._take(size)
        try:
            segment.fill(pieces)
        except BaseException:
            segment.length = 0
            raise
        return segment

    def _take(self, size: int) -> Segment:
        with self._lock:
            kept = self._kept
            free = [segment for segment in kept if not segment.length]
            fitting = [segment for segment in free if segment.capacity >= size]
            if free:  # If none fits, the new segment replaces a free one.
                kept.remove((fitting or free)[-1])
            segment = fitting[-1] if fitting else Segment(size)
            segment.length = size
            kept.append(segment)
            while len(kept) > self._count or self.nbytes > self._limit:
                del kept[0]
            return segment

    def trim(self) -> None:
        with self._lock:
            self._kept.clear()


def header_of(segment: mmap.mmap | memoryview) -> memoryview:
    return memoryview(segment)[:8].cast("q")
