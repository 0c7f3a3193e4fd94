"""Shared memory that carries one medium message at a time, from one process to one other.

Both keep it mapped, and neither keeps its descriptor. A message costs two copies and no system
call. The header says how long the message is; the receiver sets that to zero when it has read it.
"""

from __future__ import annotations

import os

from .._platform import system
from .codec import loads
from .shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HEADER = 64
_LENGTH, _OPENED, _RETIRED = range(3)
_SMALLEST = 64 << 10


class MailboxPayload:
    """A message that is still in its mailbox."""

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
    def __init__(self, file: Descriptor) -> None:
        memory = memoryview(system.map_shared(file.fd, os.fstat(file.fd).st_size))
        self._header = memory[:_HEADER].cast("q")
        self._data = memory[_HEADER:]
        self.capacity = len(self._data)

    @classmethod
    def create(cls, size: int) -> tuple[Mailbox, Descriptor]:
        """For the sender, with the file to pass to the receiver."""
        capacity = max(_SMALLEST, 1 << (size - 1).bit_length())
        file = Descriptor(system.shared_memory(_HEADER + capacity, reserve=True))
        return cls(file), file

    @classmethod
    def open(cls, file: Descriptor) -> Mailbox:
        """For the receiver. Nothing is posted before this, so a file that is lost loses nothing."""
        mailbox = cls(file)
        mailbox._header[_OPENED] = 1
        return mailbox

    def post(self, pieces: list[memoryview], size: int) -> bool:
        """False if it cannot take this message now. Calls must not overlap."""
        header, data = self._header, self._data
        if size > self.capacity or header[_LENGTH] or header[_RETIRED] or not header[_OPENED]:
            return False
        offset = 0
        for piece in pieces:
            data[offset : offset + len(piece)] = piece
            offset += len(piece)
        header[_LENGTH] = size
        return True

    def collect(self) -> MailboxPayload:
        return MailboxPayload(self._header, self._data)

    @property
    def is_empty(self) -> bool:
        return not self._header[_LENGTH]

    @property
    def is_opened(self) -> bool:
        return bool(self._header[_OPENED])

    @property
    def is_retired(self) -> bool:
        return bool(self._header[_RETIRED])

    def retire(self) -> None:
        """Tell the other side that nothing more will be posted or collected here."""
        self._header[_RETIRED] = 1
