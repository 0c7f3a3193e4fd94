"""One worker's messages in both directions on a Dask comm, batched and with flow control.

A comm buffers whatever it is given, so each side sends only a window of data beyond what the
other has used. A message is a tuple of its name and arguments.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..._loops.inbox import Inbox
from ..._loops.loop import Callback
from .private_apis import encode_on_the_loop

if TYPE_CHECKING:
    from distributed.comm import Comm

Message = tuple[Any, ...]

CHUNK = 256 << 10  # Small enough that copying one does not stall a loop.
WINDOW = 8 * CHUNK


class Channel:
    """One thread may send while `run` is on another, on whose loop `call` calls things."""

    def __init__(self, call: Callable[[Callback], object]) -> None:
        self._ready = asyncio.Event()
        self.unsent: Inbox[Message] = Inbox(call, self._ready.set)
        self._urgent: deque[Message] = deque()
        self._credit = WINDOW
        self._used = 0

    @property
    def congested(self) -> bool:
        return self._credit <= 0

    def send(self, *message: Any) -> None:
        self.unsent.post(message)

    def send_data(self, data: bytes, tickets: bytes = b"") -> None:
        view = memoryview(data)
        self.unsent.append(("data", view[:CHUNK], tickets))
        for start in range(CHUNK, len(view), CHUNK):
            self.unsent.append(("data", view[start : start + CHUNK], b""))
        self.unsent.wake()

    def send_urgent(self, *message: Any) -> None:
        """Unlike `send`, this overtakes data that is waiting for credit."""
        self._urgent.append(message)
        self.unsent.wake()

    def used(self, nbytes: int) -> None:
        """This much of the other side's data has been dealt with."""
        self._used += nbytes
        if self._used >= WINDOW // 4:
            self.send_urgent("credit", self._used)
            self._used = 0

    async def run(self, comm: Comm, receive: Callable[[Sequence[Message]], None]) -> NoReturn:
        """Exchange messages until cancelled, or until the comm fails with `OSError`."""
        encode_on_the_loop(comm)
        writer = asyncio.create_task(self._write(comm))
        try:
            while True:
                batch = await comm.read()
                for message in batch:
                    if message[0] == "credit":
                        self._credit += message[1]
                        self._ready.set()
                receive(batch)
        finally:
            writer.cancel()
            comm.abort()

    async def _write(self, comm: Comm) -> None:
        try:
            while True:
                await self._ready.wait()
                self._ready.clear()
                while batch := self._take():
                    await comm.write(batch)
        except OSError:
            pass  # The reader sees it too.
        finally:
            comm.abort()

    def _take(self) -> list[Message]:
        batch, floor = [], max(0, self._credit - CHUNK)
        while self.unsent and self._credit > floor:
            batch.append(message := self.unsent.popleft())
            if message[0] == "data":
                self._credit -= len(message[1])
        while self._urgent:
            batch.append(self._urgent.popleft())
        return batch
