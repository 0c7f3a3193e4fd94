"""Shared memory that carries one medium payload at a time, from one process to one other.

Both keep it mapped, and neither keeps its descriptor. A payload costs two copies and no system
call. The header says how long the payload is; the receiver sets that to zero when it has read it.
"""

from __future__ import annotations

import os

from .._platform import system
from .codec import ReceivedPayload
from .shared_buffer import Descriptor

_HEADER = 64
_LENGTH, _OPENED, _RETIRED = range(3)
_SMALLEST = 64 << 10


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
        """For the receiver. Nothing is posted until this, in case the file cannot be received."""
        mailbox = cls(file)
        mailbox._header[_OPENED] = 1
        return mailbox

    def post(self, pieces: list[memoryview], size: int) -> bool:
        """False if it cannot take this payload now. Calls must not overlap."""
        header, data = self._header, self._data
        if size > self.capacity or header[_LENGTH] or header[_RETIRED] or not header[_OPENED]:
            return False
        offset = 0
        for piece in pieces:
            data[offset : offset + len(piece)] = piece
            offset += len(piece)
        header[_LENGTH] = size
        return True

    def collect(self) -> ReceivedPayload:
        size = self._header[_LENGTH]
        payload = ReceivedPayload(size, self._data[:size])
        payload.occupy(self._header)
        return payload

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
