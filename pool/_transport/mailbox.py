"""Shared memory that carries medium payloads from one process to one other.

Both keep it mapped, and neither keeps its descriptor. A payload costs two copies and no system
call. Payloads follow each other in a ring. Each starts with its length, which the receiver sets to
zero when it has read the payload.
"""

from __future__ import annotations

import os

from .._platform import system
from .codec import ReceivedPayload
from .shared_buffer import Descriptor

_HEADER = 64  # The size of the mailbox's header, and of each payload's.
_OPENED, _RETIRED = range(2)
_SMALLEST = 64 << 10
LARGEST = 4 << 20


class Mailbox:
    def __init__(self, file: Descriptor) -> None:
        self._memory = memoryview(system.map_shared(file.fd, os.fstat(file.fd).st_size))
        self._words = self._memory.cast("q")
        self._posted: list[tuple[int, int]] = []  # The start and end of each, oldest first.
        self.capacity = len(self._memory) - 2 * _HEADER

    @classmethod
    def create(cls, size: int) -> tuple[Mailbox, Descriptor]:
        """For the sender, with the file to pass to the receiver."""
        capacity = max(_SMALLEST, 1 << (size - 1).bit_length())
        file = Descriptor(system.shared_memory(2 * _HEADER + capacity, reserve=True))
        return cls(file), file

    @classmethod
    def open(cls, file: Descriptor) -> Mailbox:
        """For the receiver. Nothing is posted until this, in case the file cannot be received."""
        mailbox = cls(file)
        mailbox._words[_OPENED] = 1
        return mailbox

    def post(self, pieces: list[memoryview], size: int) -> int:
        """Return the payload's place, or 0 if there is none for it now. Calls must not overlap."""
        memory, words, posted = self._memory, self._words, self._posted
        if words[_RETIRED] or not words[_OPENED]:
            return 0
        needed = _HEADER + size + -size % _HEADER
        start, limit = _HEADER, len(memory)
        if not self.is_empty:
            oldest, end = posted[0][0], posted[-1][1]
            if end <= oldest:
                start, limit = end, oldest
            elif end + needed <= limit:
                start = end
            else:
                limit = oldest
        if start + needed > limit:
            return 0
        offset = start + _HEADER
        for piece in pieces:
            memory[offset : offset + len(piece)] = piece
            offset += len(piece)
        words[start // 8] = size
        posted.append((start, start + needed))
        return start

    def collect(self, place: int) -> ReceivedPayload:
        header, start = self._words[place // 8 :], place + _HEADER
        payload = ReceivedPayload(header[0], self._memory[start : start + header[0]])
        payload.occupy(header)
        return payload

    @property
    def is_empty(self) -> bool:
        """For the sender. This also forgets the oldest payloads, if they have been read."""
        posted = self._posted
        while posted and not self._words[posted[0][0] // 8]:
            del posted[0]
        return not posted

    @property
    def is_opened(self) -> bool:
        return bool(self._words[_OPENED])

    @property
    def is_retired(self) -> bool:
        return bool(self._words[_RETIRED])

    def retire(self) -> None:
        """Tell the other side that nothing more will be posted or collected here."""
        self._words[_RETIRED] = 1
