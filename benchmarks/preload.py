"""Tasks that import pandas: `preload` against peers on a forkserver that has preloaded it."""

import asyncio
from functools import partial

import psutil

from . import pandas_work
from .calls import rate
from .harness import Row, check, compare, printed, selection
from .pools import (
    CONTEXT,
    PRELOADED,
    Glasspool,
    Multiprocessing,
    Pebble,
    ProcessPool,
    each,
    reach_every_worker,
    running,
)
from .recovery import after_crash, after_kill

Preloading = partial(Glasspool, preload=[pandas_work.__name__])
OnForkserver = partial(Multiprocessing, method="forkserver")


def _descendants():
    found = psutil.Process().children(recursive=True)
    return {process for process in found if process.status() != psutil.STATUS_ZOMBIE}


async def _megabytes(build, ignored=frozenset(), size=8):
    async with running([build], size) as pools:
        (pool,) = pools.values()
        workers = await reach_every_worker(pool, size, pandas_work.pid_after)
        processes = _descendants() - ignored
        check(workers <= {process.pid for process in processes}, pool.name)
        return {pool.name: [sum(process.memory_full_info().pss for process in processes) / 1e6]}


async def _memory():
    """One pool at a time, and glasspool before the forkserver exists, or they would share pages."""
    name = "Memory (PSS) of eight workers and their helpers"
    if not selection.has_row(name):
        return []
    samples = await _megabytes(Preloading)
    left_by_glasspool = _descendants()
    for build in (OnForkserver, ProcessPool, Pebble):
        samples |= await _megabytes(build, left_by_glasspool)
    return printed(Row(name, "MB", samples))


async def _recovery(fault, measure, **options):
    name = f"{fault} to next result, pandas preloaded"
    if not selection.has_row(name):
        return []
    async with running([partial(Preloading, **options), ProcessPool], size=1) as pools:
        return [await compare(name, "ms", each(pools, measure, pandas_work.total), 15)]


async def _rate_of_new_workers(pool):
    tasks_per_second = await rate(pool, 4, pandas_work.total_in_new_worker, seconds=0.2)
    await asyncio.sleep(0.04)  # Lets the last replacements start before the next pool's turn.
    return tasks_per_second


async def _one_task_per_worker():
    name = "A new worker for each task, pandas preloaded"
    if not selection.has_row(name):
        return []
    builders = (
        partial(Preloading, max_tasks_per_worker=1),
        partial(OnForkserver, maxtasksperchild=1),
        partial(ProcessPool, max_tasks_per_child=1),
        partial(Pebble, max_tasks=1),
    )
    async with running(builders) as pools:
        return [await compare(name, "tasks/s", each(pools, _rate_of_new_workers), 5)]


async def preload():
    CONTEXT.set_forkserver_preload([*PRELOADED, pandas_work.__name__])
    return [
        *await _memory(),
        *await _recovery("Crash", after_crash),
        *await _recovery("Kill", after_kill, kill_timeout=0),
        *await _one_task_per_worker(),
    ]
