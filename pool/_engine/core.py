"""What lasts from one run of a pool to the next.

The driver and telemetry hold this and never the `Pool`, so a pool that the program drops can be
collected, and its workers ended.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any, TypeVar

from .._errors import PoolError
from .._in_worker import refuse_while_loading
from .._loops.current import current_loop
from .._platform.greenlets import refuse_eventlet
from .._scheduling import errors
from .._values.arguments import DEFAULT, Timeout, time_limit
from .._values.stats import PoolStats
from .._values.task_names import task_name
from .call import Call
from .config import Config
from .core_base import CoreBase
from .driver import Driver
from .inspect import snapshot
from .packing import globals_of

C = TypeVar("C", bound=Call)


class Core(CoreBase):
    def __init__(self, owner: object, config: Config) -> None:
        super().__init__(config)
        self.driver: Driver | None = None
        self.closed = False
        self._opening = threading.RLock()
        self._owner = weakref.ref(owner, self._dropped)

    def _dropped(self, _: object) -> None:
        """Called by the garbage collector, so on any thread."""
        if (driver := self.driver) is not None and not (driver.ended or driver.forked):
            self.closed = True
            driver.loop.call_from_thread(lambda: self._close_unawaited(driver))

    def _close_unawaited(self, driver: Driver) -> None:
        """With callbacks, since a task would be left pending if the loop is about to end."""
        later, bus = driver.loop.call_later, self.bus
        bus.subscribe(
            "pool:closed", lambda _: later(self.timing.listener_grace, bus.cancel_listeners)
        )
        driver.close(at_once=False)

    def current(self) -> Driver | None:
        """The run in progress on this event loop, if there is one."""
        driver = self.driver
        if driver is None or driver.ended:
            return None
        if driver.forked:
            raise PoolError(
                f"Pool {self.name!r} was started before this process was forked, and its workers "
                "belong to the parent. Construct it at import, but start it after the fork."
            )
        if driver.loop.is_current():
            return driver
        if driver.loop.is_running():
            raise PoolError(
                f"Pool {self.name!r} is in use on another event loop. Give each loop its own "
                "pool, or share a glasspool.Executor between threads."
            )
        driver.abandon()
        return None

    def open(self) -> Driver:
        """The run in progress, started now if need be."""
        driver = self.driver
        if (
            driver
            and not (self.closed or driver.closing or driver.forked)
            and driver.loop.is_current()
        ):
            return driver
        with self._opening:
            driver = self.current()
            if self.closed:
                how = "is closing" if driver else "is closed"
                advice = "`await pool.ready()` or `async with` reopens it"
                raise errors.closed(self.name, f"{how}. {advice}")
            if driver is None:
                refuse_eventlet()
                refuse_while_loading()
                driver = self.driver = Driver(self, current_loop())
                driver.start()
            return driver

    def prepare(self, call: C, fn: Any, args: Any, timeout: Timeout) -> C:
        call.estimate_key = call.name = task_name(fn)
        call.fn = fn
        call.args = args
        call.globals = globals_of(fn)
        call.timeout = (
            self.config.rules.timeout if timeout is DEFAULT else time_limit("timeout", timeout)
        )
        if isinstance(fn, str):
            call.by_name = True
        return call

    def stats(self) -> PoolStats:
        driver = self.driver
        if driver is None or driver.ended or driver.forked:
            return snapshot("closed" if self.closed else "new", self.size, self.totals, None)
        return snapshot(driver.state, self.size, self.totals, driver.scheduler)
