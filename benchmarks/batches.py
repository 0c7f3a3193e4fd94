"""`Executor`, `map` and `stream`."""

from time import perf_counter

from glasspool import Executor

from . import work
from .harness import OURS, check, compare
from .pools import (
    CONTEXT,
    WORKERS,
    Loky,
    Multiprocessing,
    Pebble,
    ProcessPool,
    each,
    instrumented,
    started,
)


async def submit_rate(executor, count=5000):
    start = perf_counter()
    futures = [executor.submit(work.echo, n) for n in range(count)]
    check([future.result() for future in futures] == list(range(count)), executor)
    return count / (perf_counter() - start)


async def map_rate(pool, count, chunksize):
    items, start = range(count), perf_counter()
    if pool.name == OURS:
        results = await pool.pool.map(work.echo, items, chunksize=chunksize)
    else:
        results = pool.pool.map(work.echo, items, chunksize=chunksize)
        results = list(results.result() if isinstance(pool, Pebble) else results)
    elapsed = perf_counter() - start
    check(results == list(items), pool.name)
    return count / elapsed


async def _streams(pool, count=50_000):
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
        for chunksize, count in ((1, 5000), (16, 50_000), (1000, 500_000)):
            measures = each(pools, map_rate, count, chunksize)
            rows.append(await compare(f"map, chunks of {chunksize}", "items/s", measures, 5))
        return [*rows, await _streams(pools[OURS].pool)]
