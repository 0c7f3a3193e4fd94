"""The time from losing a pool's only worker to its next result."""

import asyncio
import contextlib
import logging
import random
from time import perf_counter

import anyio

from . import work
from .harness import OURS, check, compare
from .pools import Anyio, Loky, Pebble, ProcessPool, each, started


async def _next_result(pool, start):
    check(await pool.run(work.echo, 7) == 7, pool.name)
    elapsed = (perf_counter() - start) * 1e3
    # Lets its background work end. The length varies, so that no pool's polling is in step.
    await asyncio.sleep(random.uniform(0.05, 0.15))
    return elapsed


async def after_crash(pool):
    start = perf_counter()
    with contextlib.suppress(Exception):
        await pool.run(work.die)
    # These break for good, failing every other task too, so the application must replace them.
    if isinstance(pool, ProcessPool):
        pool.rebuild()
    return await _next_result(pool, start)


async def after_kill(pool):
    with anyio.move_on_after(random.uniform(0.15, 0.25)) as scope:
        await pool.run(work.hang)
    check(scope.cancelled_caught, pool.name)
    return await _next_result(pool, perf_counter() - (anyio.current_time() - scope.deadline))


async def recovery():
    logging.getLogger("glasspool").addHandler(logging.NullHandler())
    # mp.Pool never answers after a crash. Only anyio and pebble can stop a running task.
    async with started([Anyio, ProcessPool, Pebble, Loky], size=1, kill_timeout=0) as pools:
        replaced = {name: pool for name, pool in pools.items() if isinstance(pool, ProcessPool)}
        healing = {name: pool for name, pool in pools.items() if name not in replaced}
        against_new = each({OURS: pools[OURS], **replaced}, after_crash)
        return [
            await compare("Crash to next result", "ms", each(healing, after_crash), 21),
            await compare("Kill to next result", "ms", each(healing, after_kill), 21),
            await compare("Crash, against building a new executor", "ms", against_new),
        ]
