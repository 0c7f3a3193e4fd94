"""The time from losing a pool's only worker to its next result."""

import asyncio
import contextlib
import logging
from time import perf_counter

import anyio

from . import work
from .harness import check, compare
from .pools import Anyio, Loky, Pebble, ProcessPool, each, started


async def _next_result(pool, start):
    check(await pool.run(work.echo, 7) == 7, pool.name)
    elapsed = (perf_counter() - start) * 1e3
    await asyncio.sleep(0.1)  # Whatever it does in the background must not slow the next pool.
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
    with anyio.move_on_after(0.25) as scope:
        await pool.run(work.hang)
    check(scope.cancelled_caught, pool.name)
    return await _next_result(pool, perf_counter() - (anyio.current_time() - scope.deadline))


async def recovery():
    logging.getLogger("glasspool").addHandler(logging.NullHandler())
    # mp.Pool never answers after a crash. Only anyio and pebble can stop a running task.
    async with started([Anyio, ProcessPool, Pebble, Loky], size=1, kill_timeout=0) as pools:
        crash = await compare("Crash to next result", "ms", each(pools, after_crash), 11)
        able = {name: pool for name, pool in pools.items() if not isinstance(pool, ProcessPool)}
        return [crash, await compare("Kill to next result", "ms", each(able, after_kill), 11)]
