"""Reusable shared memory through which large messages are copied.

A segment starts with the length of its message. The receiver sets that to zero once it has copied
the message out, so reuse needs no message back. Long copies release the GIL.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from .._platform import system
from .shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

MAX_KEPT = 16  # Each takes a descriptor. One is free again as soon as its message has been read.
START = 4096
_LENGTH = slice(0, 8)
_STEP = 1 << 30  # The kernel moves less than 2 GiB a call.


class Segment(Descriptor):
    """Its size is fixed, since macOS cannot change it."""

    def __init__(self, size: int) -> None:
        self.fd = -1  # For `__del__`, if no memory can be had.
        # Rounded up by at most an eighth, so that messages of about one size can share it.
        self.capacity = size + -size % (1 << max(size.bit_length() - 4, 0))
        super().__init__(system.shared_memory(START + self.capacity))
        self._memory = system.map_shared(self.fd, START + self.capacity)
        self._written = self._mapped = 0  # Ends of the pages that exist, and that are mapped.

    @property
    def length(self) -> int:
        return int.from_bytes(self._memory[_LENGTH])

    @length.setter
    def length(self, length: int) -> None:
        self._memory[_LENGTH] = length.to_bytes(8)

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
            self._remap(populate=False)  # There, mapped pages count against `memory_limit`.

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
            if free:  # One that is too small makes way for the new one.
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


def message_in(segment: memoryview, size: int) -> memoryview:
    if int.from_bytes(segment[_LENGTH]) != size or len(segment) < START + size:
        raise EOFError("the shared memory does not hold the message that its frame describes")
    return segment[START : START + size]


def release(segment: memoryview) -> None:
    """Tell the sender that it may reuse the segment."""
    segment[_LENGTH] = bytes(8)
