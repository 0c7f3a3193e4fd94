"""The file to which a process writes its stacks when it crashes or is asked to."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._loops.loop import Callback, Loop, nothing
from ..._pickling.stacks import format_dump
from ..._platform import system

if TYPE_CHECKING:
    import mmap

_SIZE = 4 << 20
_POLL = 0.01
_POLLS = 25


class DumpFile:
    """Reads through a mapping, which needs no descriptor. It is empty until `map` is called."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None
        self._offset = 0

    def map(self, fd: int) -> None:
        os.pwrite(fd, b"\0", 0)  # Even reading a page for which there is no room is a bus error.
        os.ftruncate(fd, _SIZE)
        self._memory = system.map_shared(fd, _SIZE)

    def _unread(self) -> int:
        """A dump is text, so it ends at the first zero."""
        if self._memory is None:
            return 0
        end = self._memory.find(b"\0", self._offset)
        return (_SIZE if end < 0 else end) - self._offset

    def read(self) -> str | None:
        start = self._offset
        self._offset += self._unread()
        data = b"" if self._memory is None else self._memory[start : self._offset]
        return format_dump(data.decode(errors="replace")) if data else None

    def peek(self) -> str | None:
        """As `read`, but the same text can be read again."""
        return copy.copy(self).read()

    def read_when_written(self, loop: Loop, then: Callable[[str | None], None]) -> Callback:
        """Nothing marks a dump's end, so this waits until it stops growing. Returns a canceller."""
        cancel: Callback = nothing

        def look(size: int, polls: int) -> None:
            nonlocal cancel
            if (now := self._unread()) == size > 0 or not polls:
                then(self.read())
            else:
                cancel = loop.call_later(_POLL, lambda: look(now, polls - 1))

        cancel = loop.call_later(_POLL, lambda: look(0, _POLLS))
        return lambda: cancel()
