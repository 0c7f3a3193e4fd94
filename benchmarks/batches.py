"""`Executor`, `map` and `stream`."""

import functools
from time import perf_counter

from glasspool import Executor

from . import work
from .harness import OURS, check, compare
from .pools import (
    CONTEXT,
    START_METHODS,
    WORKERS,
    Loky,
    Multiprocessing,
    Pebble,
    ProcessPool,
    each,
    instrumented,
    started,
    with_start_method,
)


async def _items_per_second(name, run_all, items, seconds=0.1):
    """Repeats a batch, whose results are its items, until the time is used."""
    expected, spent, done = list(items), 0, 0
    while spent < seconds:
        start = perf_counter()
        results = await run_all()
        spent += perf_counter() - start
        check(results == expected, name)
        done += len(results)
    return done / spent


async def submit_rate(executor, items=range(1000)):
    async def run_all():
        futures = [executor.submit(work.echo, n) for n in items]
        return [future.result() for future in futures]

    return await _items_per_second(executor, run_all, items)


async def map_rate(pool, fn, items, **options):
    async def run_all():
        results = pool.pool.map(fn, items, **options)
        if pool.name == OURS:
            return await results
        if isinstance(pool, Multiprocessing):
            return results
        return list(results.result() if isinstance(pool, Pebble) else results)

    return await _items_per_second(pool.name, run_all, items)


async def maps():
    """`map` with no `chunksize`."""
    # The slow items all fall in one of the eight chunks that mp.Pool makes for two workers.
    clustered = [0.002 if 640 <= n < 740 else 0 for n in range(1000)]
    peers = [with_start_method(Multiprocessing, method) for method in START_METHODS]
    async with started([*peers, ProcessPool]) as pools:
        one_by_one = {"ProcessPoolExecutor.map": pools.pop(ProcessPool.name)}
        records = [{"id": n, "name": f"user {n}", "score": n / 2} for n in range(20_000)]
        trivial = {
            "trivial items": range(100_000),
            "a list of numbers": list(range(100_000)),
            "a list of records": records,
        }
        rows = [
            await compare(
                f"map, no chunksize, {name}", "items/s", each(pools, map_rate, work.echo, items)
            )
            for name, items in trivial.items()
        ]
        slow = each(pools | one_by_one, map_rate, work.burn, clustered)
        return [
            *rows,
            await compare(
                "map, no chunksize, slow items clustered", "items/s", slow, 5, tuple(one_by_one)
            ),
        ]


async def _streams(pool, count=10_000):
    queue, orders = CONTEXT.Queue(128), CONTEXT.SimpleQueue()
    unbounded, more_orders = CONTEXT.Queue(), CONTEXT.SimpleQueue()
    ends = (queue, orders), (unbounded, more_orders)
    producers = [CONTEXT.Process(target=work.count_into, args=pair) for pair in ends]
    for producer in producers:
        producer.start()

    async def by_stream():
        start = perf_counter()
        async with pool.stream(work.count, count) as items:
            check([item async for item in items] == list(range(count)), OURS)
        return count / (perf_counter() - start)

    async def by_queue(queue, orders):
        start = perf_counter()
        orders.put(count)
        check([queue.get() for _ in range(count)] == list(range(count)), "mp.Queue")
        return count / (perf_counter() - start)

    measures = {
        OURS: by_stream,
        "mp.Queue(128)": lambda: by_queue(*ends[0]),
        "mp.Queue": lambda: by_queue(*ends[1]),
    }
    try:
        return await compare("stream", "items/s", measures, 5)
    finally:
        for producer, (_, orders) in zip(producers, ends, strict=True):
            orders.put(None)
            producer.join()


async def batches():
    async with started([Multiprocessing, ProcessPool, Pebble, Loky]) as pools:
        with instrumented(Executor(WORKERS, timeout=60)) as executor:
            executors = {name: p.pool for name, p in pools.items() if isinstance(p, ProcessPool)}
            measures = each({OURS: executor, **executors}, submit_rate)
            rows = [await compare("Executor.submit, tiny tasks", "tasks/s", measures)]
        for chunksize, count in ((1, 1000), (1000, 50_000)):
            in_chunks = functools.partial(map_rate, chunksize=chunksize)
            measures = each(pools, in_chunks, work.echo, range(count))
            rows.append(await compare(f"map, chunks of {chunksize}", "items/s", measures, 5))
        return [*rows, await _streams(pools[OURS].pool)]
