"""Restarts and resizes a running pool, and waits until that is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

from .._scheduling import errors
from .._scheduling.states import State
from .config import Config
from .core import Core
from .driver import Driver
from .packing import Globals

_HAS_STARTED = State.READY, State.STOPPING, State.EMPTY


async def restart(core: Core, initargs: tuple[Any, ...] | None, script: Globals) -> None:
    driver = core.open()
    line, restarts = driver.restart_line, driver.scheduler.restarts
    line.append(place := object())
    try:
        await driver.checkpoint()
        await _until(driver, lambda: line[0] is place and not (restarts.current or driver.closing))
        await _restart(core, driver, core.config.initargs if initargs is None else initargs, script)
    finally:
        line.remove(place)
        driver.notify()


async def _restart(core: Core, driver: Driver, initargs: tuple[Any, ...], script: Globals) -> None:
    config, restarts = replace(core.config, initargs=initargs), driver.scheduler.restarts
    generation = driver.spawners.add(config, driver.packing.plan_start(config, script))
    attempt = restarts.begin(generation, monotonic())
    try:
        driver.settle()
        await _until(driver, lambda: restarts.current is not attempt)
    finally:
        if attempt.succeeded:
            core.config = replace(core.config, initargs=initargs)
        elif not driver.forked:
            restarts.cancel(attempt, monotonic())
            driver.settle()
    if attempt.failure is not None:
        raise errors.cannot_restart(config.rules, attempt.failure)
    if not attempt.succeeded:
        raise _closed(driver)


async def resize(core: Core, config: Config) -> None:
    if core.current() is None and not core.closed:
        core.config = config  # So that the pool starts at its new size.
    driver = core.open()
    core.config, rules, fleet = config, config.rules, driver.scheduler.fleet
    driver.resize(rules.size, rules.min_size)
    ending = [slot for slot in fleet.slots if slot.dismissed and slot.state is State.STOPPING]
    coming = [slot for slot in fleet.own if slot.state is State.STARTING and not slot.replaces]

    def is_done() -> bool:
        ending[:] = [slot for slot in ending if slot.state is State.STOPPING]
        coming[:] = [s for s in coming if s.state not in _HAS_STARTED and s in fleet.own]
        for slot in coming:
            if slot.state is State.DEAD and slot.start_failure is not None:
                raise errors.cannot_start(rules, slot.start_failure)
        return not (ending or coming)

    await driver.checkpoint()
    await _until(driver, is_done)


async def _until(driver: Driver, is_done: Callable[[], bool]) -> None:
    while not is_done():
        if driver.closing:
            raise _closed(driver)
        await driver.changed()


def _closed(driver: Driver) -> Exception:
    return errors.closed(driver.scheduler.rules.name, "was closed during a restart or resize")
