"""Everyday values there and back, through each interface."""

import asyncio
import contextlib
import functools
from time import perf_counter

from glasspool import Executor

from . import value_work, work
from .harness import OURS, check, compare
from .payloads import longest_stall, there_and_back
from .pools import (
    CONTEXT,
    WORKERS,
    Glasspool,
    Multiprocessing,
    ProcessPool,
    each,
    instrumented,
    reach_every_worker,
    started,
)
from .value_work import VALUES, same

ROUNDS = 3
SECONDS = 0.02
BATCH = 60
CALLERS = 8
STALLING = "Cyrillic text, {:,} characters", "{:,} dicts", "{:,} pydantic models"
BATCHED = ("{:,} dataclasses", 200), ("pandas, {:,} rows", 10_000)


def _rate(name, run_all, items):
    """`run_all` sends every item of a list there and back, and returns the results."""

    async def measure():
        start = perf_counter()
        results = await run_all(items)
        elapsed = perf_counter() - start
        check(len(results) == BATCH and all(map(same, results, items)), name)
        return BATCH / elapsed

    return measure


async def _by_callers(pool, task, items):
    async def call(share):
        return [await pool.run(task, item) for item in share]

    shares = await asyncio.gather(*(call(items[n::CALLERS]) for n in range(CALLERS)))
    return [result for share in shares for result in share]


async def _blocking(map_items, items):
    return list(map_items(work.echo, items))


async def _by_imap(pool, items):
    async with pool.imap(work.echo, items) as results:
        return [result async for result in results]


async def _by_stream(pool, items):
    async with pool.stream(value_work.repeat, items[0], len(items)) as results:
        return [result async for result in results]


@contextlib.contextmanager
def _queue_from_a_process():
    queue, orders = CONTEXT.Queue(), CONTEXT.SimpleQueue()
    producer = CONTEXT.Process(target=value_work.repeat_into, args=(queue, orders))
    producer.start()

    async def by_queue(items):
        orders.put((items[0], len(items)))
        return [queue.get() for _ in items]

    try:
        yield by_queue
    finally:
        orders.put(None)
        producer.join()


def _interfaces(pools, threaded, executor, by_queue):
    """For each interface, how each contender runs a list of items."""
    bind, ours = functools.partial, pools[OURS]
    runs = {name: bind(_by_callers, pool, work.echo) for name, pool in pools.items()}
    mp_pool = pools[Multiprocessing.name].pool
    maps = {
        name: bind(_blocking, pool.pool.map)
        for name, pool in pools.items()
        if isinstance(pool, ProcessPool)
    }
    lazy_maps = {**maps, Multiprocessing.name: bind(_blocking, mp_pool.imap)}
    return {
        "run": runs,
        "run, async task": {**runs, OURS: bind(_by_callers, ours, value_work.echo_async)},
        "run, concurrency=4": {**runs, OURS: bind(_by_callers, threaded, work.echo)},
        "map": {
            OURS: bind(ours.pool.map, work.echo),
            **maps,
            Multiprocessing.name: bind(_blocking, mp_pool.map),
        },
        "imap": {OURS: bind(_by_imap, ours.pool), **lazy_maps},
        "Executor.map": {OURS: bind(_blocking, executor.map), **maps},
        "stream": {OURS: bind(_by_stream, ours.pool), "mp.Queue": by_queue},
    }


async def _through_each_interface(pools):
    rows, threaded = [], Glasspool(WORKERS, concurrency=4)
    with instrumented(Executor(WORKERS, timeout=60)) as executor, _queue_from_a_process() as queue:
        async with threaded.pool:
            for interface, ways in _interfaces(pools, threaded, executor, queue).items():
                for label, size in BATCHED:
                    items = [VALUES[label][0](size) for _ in range(BATCH)]
                    measures = {name: _rate(name, way, items) for name, way in ways.items()}
                    name = f"{interface}: {label.format(size)}"
                    rows.append(await compare(name, "values/s", measures, ROUNDS))
    return rows


async def values():
    rows = []
    async with started() as pools:
        for pool in pools.values():
            await reach_every_worker(pool, WORKERS, value_work.pid_after)
        for label, (make, sizes) in VALUES.items():
            for size in sizes:
                measures = each(pools, there_and_back, make(size), same, SECONDS)
                rows.append(await compare(label.format(size), "ms", measures, ROUNDS))
        for label in STALLING:
            make, (*_, size) = VALUES[label]
            name = f"Longest loop stall, {label.format(size)}"
            rows.append(await compare(name, "ms", each(pools, longest_stall, make(size)), ROUNDS))
        return rows + await _through_each_interface(pools)
