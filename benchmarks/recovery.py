"""The time from losing a pool's only worker to its next result."""

import asyncio
import os
import random
import signal
from time import perf_counter

import anyio

from . import work
from .harness import OURS, check, compare
from .pools import Anyio, Loky, Pebble, ProcessPool, each, started

ROUNDS = 15


async def _next_result(pool, task, start):
    # These break for good, failing every other task too, so the application must replace them.
    if isinstance(pool, ProcessPool):
        pool.rebuild()
    check(await pool.run(task, 7) == 7, pool.name)
    elapsed = (perf_counter() - start) * 1e3
    # Lets its background work end. The length varies, so that no pool's polling is in step.
    await asyncio.sleep(random.uniform(0.02, 0.06))
    return elapsed


async def after_crash(pool, task=work.echo):
    start = perf_counter()
    try:
        await pool.run(work.die)
    except Exception:
        return await _next_result(pool, task, start)
    check(False, pool.name)


async def after_kill(pool, task=work.echo):
    pid = await pool.run(work.pid_after, 0)
    with anyio.move_on_after(random.uniform(0.03, 0.13)) as scope:
        await pool.run(work.hang)
    check(scope.cancelled_caught, pool.name)
    start = perf_counter() - (anyio.current_time() - scope.deadline)
    # These cannot stop a task, so the application must kill the worker.
    if isinstance(pool, ProcessPool):
        os.kill(pid, signal.SIGKILL)
    elapsed = await _next_result(pool, task, start)
    check(await pool.run(work.pid_after, 0) != pid, pool.name)
    return elapsed


async def recovery():
    # mp.Pool is absent because it never answers after a crash.
    async with (
        started([Anyio, Pebble, ProcessPool, Loky], size=1) as pools,
        started([], size=1, kill_timeout=0) as killing,
    ):
        healing = {name: pools[name] for name in (OURS, Anyio.name, Pebble.name)}
        rebuilt = {name: pools[name] for name in (OURS, ProcessPool.name, Loky.name)}
        rows = {
            "Crash to next result": each(healing, after_crash),
            "Kill to next result": each(healing | killing, after_kill),
            "Crash, against building a new executor": each(rebuilt, after_crash),
        }
        return [await compare(name, "ms", measures, ROUNDS) for name, measures in rows.items()]
