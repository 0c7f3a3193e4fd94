"""Reusable shared memory through which large messages are copied.

A segment is an anonymous file. Its first byte is set by the sender and cleared by the receiver
once it has copied the message out, so reuse needs no message back. Copies release the GIL, and
memory is first filled by `pwrite`, which reports a lack of it as an error, not a bus error.
"""

from __future__ import annotations

import os
from _thread import allocate_lock

from . import _os
from ._shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from collections.abc import Iterable

_START = 4096
_STEP = 1 << 30  # The kernel moves less than 2 GiB a call.


class _Segment(Descriptor):
    backed = 0  # How much has been written, and so has memory behind it.
    _mapping: mmap.mmap | None = None

    def overwrite(self, offset: int, piece: memoryview) -> bool:
        """Copy through a mapping, which is faster than `pwrite`, where that is safe."""
        if not _os.LINUX or offset + len(piece) > self.backed:
            return False
        if self._mapping is None or len(self._mapping) < self.backed:
            self._mapping = _os.map_populated(self.fd, self.backed)
        return _os.copy(piece, memoryview(self._mapping)[offset:])


class Segments:
    """The segments that one process sends with. Keeps at most `count`, and `limit` bytes."""

    def __init__(self, count: int, limit: int = 512 << 20) -> None:
        self._count = count
        self._limit = limit
        self._lock = allocate_lock()
        self._kept: dict[_Segment, int] = {}  # To its size; least recently used first.

    @property
    def nbytes(self) -> int:
        return sum(list(self._kept.values()))

    def store(self, pieces: Iterable[memoryview], size: int) -> Descriptor:
        segment = self._take(size)
        offset = _START
        for piece in pieces:
            if len(piece) >= _os.HUGE_PAGE and segment.overwrite(offset, piece):
                offset += len(piece)
                continue
            while piece:
                written = os.pwrite(segment.fd, piece[:_STEP], offset)
                offset += written
                piece = piece[written:]
        segment.backed = max(segment.backed, offset)
        return segment

    def _take(self, size: int) -> _Segment:
        with self._lock:
            kept = self._kept
            for segment in reversed(kept):
                if os.pread(segment.fd, 1, 0) == b"\0":
                    size = max(size, kept.pop(segment))
                    break
            else:
                segment = _Segment(_os.anonymous_file())
            os.pwrite(segment.fd, b"\1", 0)
            kept[segment] = size
            while len(kept) > self._count or self.nbytes > self._limit:
                del kept[next(iter(kept))]
            return segment

    def trim(self) -> None:
        with self._lock:
            self._kept.clear()


class SegmentReader:
    """A received segment as a file for `pickle.load`, which fills large buffers in place."""

    def __init__(self, segment: Descriptor, size: int) -> None:
        if os.fstat(segment.fd).st_size < _START + size:
            raise EOFError("the shared memory is shorter than its message")
        self.segment = segment
        self.offset = _START
        self._end = _START + size

    @property
    def remaining(self) -> int:
        return self._end - self.offset

    def read(self, size: int) -> bytes:
        data = os.pread(self.segment.fd, min(size, self.remaining), self.offset)
        self.offset += len(data)
        if data and len(data) < size:
            return data + self.read(size - len(data))
        return data

    def readinto(self, view: memoryview) -> int:
        _os.prefer_huge_pages(view)
        done = 0
        while count := os.preadv(self.segment.fd, [view[done : done + _STEP]], self.offset):
            self.offset += count
            done += count
            if done == len(view):
                break
        return done

    def readline(self) -> bytes:
        raise OSError("protocol 5 has no lines")


def release(files: list[Descriptor]) -> None:
    """Tell the sender of a message's files that it may reuse the segment, which comes first."""
    if files:
        os.pwrite(files[0].fd, b"\0", 0)
