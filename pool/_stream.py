"""The reading end of a generator task."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from . import _wire
from ._call import Call
from ._connection import THREAD_FROM, Message

if TYPE_CHECKING:
    from ._driver import Driver
    from ._pool import Pool


class Stream(Call):
    """Items wait here unloaded. The worker sends more only as reading them returns its credit."""

    kind = _wire.STREAM

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._driver: Driver | None = None
        self._items: deque[tuple[Message, float]] = deque()
        self._freed = 0.0
        self._reading = True
        self._loading = False
        self._loaded: list[Any] = []

    def add_item(self, item: Message, cost: float) -> None:
        if self._reading:
            self._items.append((item, cost))
            self.deliver()
        else:
            item.discard()

    async def __aenter__(self) -> Self:
        if self._driver is not None:
            raise RuntimeError("A stream can be entered only once")
        driver = self._driver = self._pool._open()
        self._pool._identify(self)
        driver.scheduler.submit(self, monotonic())
        driver.settle()
        if self.delivered:
            await driver.loop.checkpoint()
            raise self.value
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop()

    def _stop(self) -> None:
        assert self._driver is not None
        self._reading = False
        while self._items:
            self._items.popleft()[0].discard()
        self._driver.cancel_call(self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if (driver := self._driver) is None:
            raise RuntimeError("Enter the stream first: `async with pool.stream(...) as items:`")
        while not self._items:
            if self.delivered or not self._reading:
                error, self.value = self.value, None
                raise error or StopAsyncIteration
            if self.waiter is not None and not self.waiter.done():
                raise RuntimeError("Another task is already reading this stream")
            self.waiter = driver.loop.waiter()
            await self.waiter
        item, cost = self._items[0]
        outcome, value = item.load() if item.size < THREAD_FROM else await self._load(driver, item)
        self._items.popleft()
        if outcome != "ok":
            driver.scheduler.cancel(self, monotonic(), value)
            self._stop()
            self.value = None
            raise value
        self._freed += cost
        if self._freed >= _wire.STREAM_WINDOW / 2 and self.slot is not None:
            driver.connections[self.slot].control(_wire.CREDIT, self.id, self._freed)
            self._freed = 0.0
        return value

    async def _load(self, driver: Driver, item: Message) -> Any:
        """Load off the loop. If the reader is cancelled meanwhile, its next read gets the item."""
        if driver.ended and not self._loading:
            return item.load()

        def loaded(result: Any) -> None:
            self._loaded.append(result)
            self.deliver()

        if not self._loading:
            self._loading = True
            driver.copy(item.load, loaded, threaded=True)
            driver.settle()
        while not self._loaded:
            self.waiter = driver.loop.waiter()
            await self.waiter
        self._loading = False
        return self._loaded.pop()
