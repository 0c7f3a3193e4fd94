"""Shared memory between a pool and one worker, for one medium message each way at a time.

Both sides keep it mapped, so a message costs two copies and no system call. A box's header says
how long its message is; the receiver sets that to zero when it has finished reading.
"""

from __future__ import annotations

import mmap
import os

from ._codec import LARGE, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

POOL, WORKER = 0, 1

_HEADER = 64
_BOX = _HEADER + LARGE
_LENGTH, _BACKED = 0, 1


def prepare(fd: int) -> None:
    """Size the file, or empty it. Only the pages that get used take memory."""
    os.ftruncate(fd, 0)
    os.ftruncate(fd, 2 * _BOX)


class Letter:
    """A message that is still in its box."""

    def __init__(self, header: memoryview, data: memoryview) -> None:
        self.size = header[_LENGTH]
        self._header: memoryview | None = header
        self._data = data[: self.size]
        self._pid = os.getpid()

    def load(self) -> Any:
        try:
            return loads(self._data)
        finally:
            self.discard()

    def discard(self) -> None:
        # A fork has only a copy of the letter, which its parent may not have read yet.
        if self._header is not None and self._pid == os.getpid():
            self._header[_LENGTH] = 0
            self._header = None


class Mailbox:
    """One side's view. Calls to `post` must not overlap."""

    def __init__(self, fd: int, side: int) -> None:
        self._fd = fd
        self._side = side
        memory = memoryview(mmap.mmap(fd, 2 * _BOX))
        boxes = memory[:_BOX], memory[_BOX:]
        self._headers = [box[:_HEADER].cast("q") for box in boxes]
        self._data = [box[_HEADER:] for box in boxes]
        self.nbytes = 0

    def post(self, pieces: list[memoryview], size: int) -> bool:
        """False if the last message has not been read yet."""
        header, data = self._headers[self._side], self._data[self._side]
        if header[_LENGTH]:
            return False
        if size > header[_BACKED]:
            # Touching a page for which there is no room would be a bus error, not an exception.
            start = self._side * _BOX
            if os.pwrite(self._fd, bytes(_HEADER + size), start) < _HEADER + size:
                return False
            header[_BACKED] = size
            self._measure()
        offset = 0
        for piece in pieces:
            data[offset : offset + len(piece)] = piece
            offset += len(piece)
        header[_LENGTH] = size
        return True

    def collect(self) -> Letter:
        self._measure()
        return Letter(self._headers[1 - self._side], self._data[1 - self._side])

    def _measure(self) -> None:
        self.nbytes = self._headers[POOL][_BACKED] + self._headers[WORKER][_BACKED]

    def trim(self) -> None:
        """Give the memory back, if both boxes are empty. The worker must have no task."""
        if self.nbytes and not any(header[_LENGTH] for header in self._headers):
            prepare(self._fd)
            self.nbytes = 0
