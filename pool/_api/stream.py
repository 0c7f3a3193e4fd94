"""The reading end of a generator task."""

from __future__ import annotations

from collections import deque
from typing import Any, Self

from .._engine import readers
from .._engine.call import Call
from .._engine.driver import Driver
from .._transport import wire
from .._transport.codec import ReceivedPayload
from ..events import Outcome
from .base import PoolBase

_OUTSIDE = "Read a stream inside `async with pool.stream(...) as items:`"
NOT_YET = object()


class Stream(Call):
    """Holds items that are still pickled. The worker may send more only as they are read."""

    def __init__(self, pool: PoolBase) -> None:
        super().__init__(kind=wire.STREAM, is_stream=True)
        self._pool = pool
        self._driver: Driver | None = None
        self._items: deque[tuple[ReceivedPayload, float]] = deque()
        self._freed = 0.0
        self._inside = self._cut_short = False
        # A large item is loaded off the loop. If its reader is cancelled, the next read gets it.
        self._loading = False
        self._loaded: tuple[Outcome, Any] | None = None

    def add_item(self, item: ReceivedPayload, cost: float) -> None:
        if self.outcome is None:
            self._items.append((item, cost))
            self.deliver()
        else:
            item.discard()

    def is_paused(self) -> bool:
        return self._freed + sum(cost for _, cost in self._items) >= wire.STREAM_WINDOW

    async def __aenter__(self) -> Self:
        if self._driver is not None:
            raise RuntimeError("A stream can be entered only once")
        driver = self._driver = self._pool._core.open()
        self.may_hold_a_lane = not readers.inside.get()
        driver.submit(self)
        if self.delivered:
            await driver.checkpoint()
            raise self.value
        self._inside = True
        readers.enter(self.id)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.leave()

    def leave(self) -> None:
        unread = self._items or self._loading or self._loaded or self.value is not None
        self._inside, self._cut_short = False, bool(unread or self.outcome is None)
        self._stop(None)

    def _stop(self, error: BaseException | None) -> None:
        assert self._driver is not None
        readers.leave(self.id)
        while self._items:
            self._items.popleft()[0].discard()
        self._loading, self._loaded = False, None
        self._driver.cancel_calls(self, error=error)
        self.value = None
        self.deliver()

    def __aiter__(self) -> Self:
        if not self._inside:
            raise RuntimeError(_OUTSIDE)
        return self

    async def __anext__(self) -> Any:
        if (driver := self._driver) is None:
            raise RuntimeError(_OUTSIDE)
        while (item := self.take(driver)) is NOT_YET:
            if self.is_awaited():
                raise RuntimeError("Another task is already reading this stream")
            self.waiter = driver.loop.waiter()
            await self.waiter
        return item

    def take(self, driver: Driver) -> Any:
        """The next item, or `NOT_YET` if the reader must wait for `deliver` and try again."""
        while True:
            if self._loaded is not None:
                (outcome, value), self._loaded = self._loaded, None
                break
            if self._loading or not (self._items or self.delivered):
                return NOT_YET
            if self._items:
                item, cost = self._items.popleft()
                self._freed += cost
                if self._freed >= wire.STREAM_WINDOW / 2:
                    driver.stream_was_read(self, credit=self._freed)
                    self._freed = 0.0
                elif self.stuck_since is not None:
                    driver.stream_was_read(self, credit=0.0)
                if not item.is_slow_to_load or driver.ended:
                    outcome, value = item.load_result()
                    if driver.ended:
                        driver.transfers.array_buffers.trim()
                    break
                self._loading = True
                driver.load_in_thread(item.load_result, self._keep)
            elif self._cut_short:
                # A reader in another task must not mistake this for the end of the results.
                raise RuntimeError(_OUTSIDE)
            else:
                error, self.value = self.value, None
                raise StopAsyncIteration if error is None else error
        if outcome != "ok":
            self._stop(value)
            raise value
        return value

    def _keep(self, loaded: Any) -> None:
        if self._loading:
            self._loading = False
            self._loaded = ("error", loaded) if isinstance(loaded, BaseException) else loaded
            self.deliver()
