"""What `Pool.batched` and `Executor.batched` return."""

from __future__ import annotations

from typing import Any, Protocol, TypeVar

from .._engine.call import Call
from .._engine.core import Core
from .._engine.driver import Driver
from .._engine.groups import Grouper
from .._lazy import public
from .._values.arguments import DEFAULT, Timeout, seconds, time_limit, whole
from .._values.task_names import task_name
from .._values.timing import NEVER

A = TypeVar("A")
T = TypeVar("T")
A_contra = TypeVar("A_contra", contravariant=True)
T_co = TypeVar("T_co", covariant=True)


@public
class Batched(Protocol[A_contra, T_co]):
    """The type of what `Pool.batched` returns."""

    async def __call__(self, item: A_contra, /, *, priority: int = 0) -> T_co:
        """Submit one item, and return its result. One of higher `priority` starts first."""


@public
class BlockingBatched(Protocol[A_contra, T_co]):
    """The type of what `Executor.batched` returns."""

    def __call__(self, item: A_contra, /, *, priority: int = 0) -> T_co:
        """Submit one item, and wait for its result. One of higher `priority` starts first."""


def grouper(core: Core, fn: object, max_size: int, max_wait: float, timeout: Timeout) -> Grouper:
    """Check the arguments of `batched`."""
    task_name(fn)
    if timeout is not DEFAULT:
        time_limit("timeout", timeout)
    max_wait, limit = seconds("max_wait", max_wait, zero=True), core.config.rules.max_queue_wait
    if max_wait >= limit:
        bound = "finite" if limit == NEVER else f"below the pool's max_queue_wait={limit:g} s"
        raise ValueError(f"max_wait must be {bound}, not {max_wait!r}")
    return Grouper(core, whole("max_size", max_size, 1), max_wait)


async def run_item(driver: Driver, call: Call) -> Any:
    """As the end of `Pool.run`, which has these steps inline for speed."""
    driver.submit(call)
    try:
        if call.delivered:
            await driver.checkpoint()
        else:
            call.waiter = driver.loop.waiter()
            await call.waiter
    except BaseException:
        driver.cancel_calls(call)
        raise
    if call.outcome == "ok":
        return call.value
    try:
        raise call.value
    finally:
        call.value = None
