"""Reusable shared memory through which large messages are copied.

A segment is an anonymous file. Its first byte is set by the sender and cleared by the receiver
once it has copied the message out, so reuse needs no message back. Copies are `pwrite` and
`preadv`, which release the GIL and report a lack of memory as an error, not a bus error.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from . import _os
from ._shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_START = 4096
_STEP = 1 << 30  # The kernel moves less than 2 GiB a call.


class Segments:
    """The segments that one process sends with. Keeps at most `count`, and `limit` bytes."""

    def __init__(self, count: int, limit: int = 512 << 20) -> None:
        self._count = count
        self._limit = limit
        self._lock = allocate_lock()
        self._kept: dict[Descriptor, int] = {}  # To its size; least recently used first.

    @property
    def nbytes(self) -> int:
        return sum(list(self._kept.values()))

    def store(self, pieces: Iterable[memoryview], size: int) -> Descriptor:
        segment = self._take(size)
        offset = _START
        for piece in pieces:
            while piece:
                written = os.pwrite(segment.fd, piece[:_STEP], offset)
                offset += written
                piece = piece[written:]
        return segment

    def _take(self, size: int) -> Descriptor:
        with self._lock:
            kept = self._kept
            for segment in reversed(kept):
                if os.pread(segment.fd, 1, 0) == b"\0":
                    size = max(size, kept.pop(segment))
                    break
            else:
                segment = Descriptor(_os.anonymous_file())
            os.pwrite(segment.fd, b"\1", 0)
            kept[segment] = size
            while len(kept) > self._count or self.nbytes > self._limit:
                del kept[next(iter(kept))]
            return segment

    def trim(self) -> None:
        with self._lock:
            self._kept.clear()


class SegmentReader:
    """A received segment as a file for `pickle.load`, which fills large `bytes` in place."""

    def __init__(self, segment: Descriptor, size: int) -> None:
        if os.fstat(segment.fd).st_size < _START + size:
            raise EOFError("the shared memory is shorter than its message")
        self._segment = segment
        self._offset = _START
        self._end = _START + size

    def read(self, size: int) -> bytes:
        data = os.pread(self._segment.fd, min(size, self._end - self._offset), self._offset)
        self._offset += len(data)
        if data and len(data) < size:
            return data + self.read(size - len(data))
        return data

    def readinto(self, view: memoryview) -> int:
        _os.prefer_huge_pages(view)
        done = 0
        while count := os.preadv(self._segment.fd, [view[done : done + _STEP]], self._offset):
            self._offset += count
            done += count
            if done == len(view):
                break
        return done

    def readline(self) -> bytes:
        raise OSError("protocol 5 has no lines")

    def read_buffer(self, size: int) -> memoryview:
        """Copy the next `size` bytes into private, writable memory."""
        if not 0 <= size <= self._end - self._offset:
            raise EOFError("a buffer is longer than its message")
        if size < 2 * _os.HUGE_PAGE:
            view = memoryview(bytearray(size))
        else:
            import mmap

            # Unlike a bytearray, this is not zeroed first with the GIL held. The padding lets
            # huge pages cover all of it.
            view = memoryview(mmap.mmap(-1, size + -size % _os.HUGE_PAGE, mmap.MAP_PRIVATE))[:size]
        self.readinto(view)
        return view


def release(segment: Descriptor) -> None:
    """Tell the sender that it may reuse the segment."""
    os.pwrite(segment.fd, b"\0", 0)
