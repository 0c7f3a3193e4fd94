"""Writes to another process without ever blocking the event loop."""

from __future__ import annotations

from collections.abc import Callable

from ..._loops.loop import Loop


class Writer:
    """Holds everything back until it is opened, and after it is stopped."""

    _fd: int
    _send: Callable[[bytes | bytearray], int]

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._pending = bytearray()
        self._held = True
        self._watching = False

    def open(self, fd: int, send: Callable[[bytes | bytearray], int]) -> None:
        self._fd, self._send = fd, send
        self._release()

    def write(self, data: bytes) -> None:
        if self._held:
            self._pending += data
            return
        try:
            done = self._send(data)
        except BlockingIOError:
            done = 0
        if done < len(data):
            self._pending += memoryview(data)[done:]
            self._held = self._watching = True
            self._loop.watch(self._fd, self._release, write=True)

    def _release(self) -> None:
        try:
            while self._pending:
                del self._pending[: self._send(self._pending)]
        except BlockingIOError:
            if not self._watching:
                self._watching = True
                self._loop.watch(self._fd, self._release, write=True)
            return
        self.stop()
        self._held = False

    def disown(self) -> None:
        self._pending.clear()
        self._held, self._watching = True, False

    def stop(self) -> None:
        self._held = True
        if self._watching:
            self._watching = False
            self._loop.unwatch(self._fd, write=True)
