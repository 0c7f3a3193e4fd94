"""glasspool against itself: long queues, many workers, idleness and overload."""

import asyncio
import contextlib
import gc
import statistics
from time import perf_counter, process_time

import psutil

from glasspool import RejectedError

from . import work
from .calls import rate
from .harness import OURS, Row, check, compare, printed, take_turns
from .pools import WORKERS, started


@contextlib.contextmanager
def _no_collections():
    """A collection walks every waiting asyncio task, which is not the pool's cost."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def _queue_cost(pool, depth, cancel):
    spent = done = 0
    while done < 3000:
        with _no_collections():
            # Behind busy workers, so that all of them really wait.
            busy = [asyncio.ensure_future(pool.run(work.nap, 0.002)) for _ in range(WORKERS)]
            start = process_time()
            calls = [asyncio.ensure_future(pool.run(work.echo, n)) for n in range(depth)]
            await asyncio.sleep(0)
            for call in reversed(calls) if cancel else ():
                call.cancel()
            results = await asyncio.gather(*calls, *busy, return_exceptions=True)
            spent += process_time() - start
        check(cancel or results[:depth] == list(range(depth)), OURS)
        done += depth
    return spent / done * 1e6


async def cpu_per_task(pool, callers=256, seconds=0.2):
    cpu, start = process_time(), perf_counter()
    tasks_per_second = await rate(pool, callers, seconds=seconds)
    return (process_time() - cpu) / (tasks_per_second * (perf_counter() - start)) * 1e6


async def scaling():
    rows = []
    async with started([], max_queue=None) as few, started([], 64, max_queue=None) as many:
        for verb, cancel in (("finished", False), ("cancelled", True)):
            measures = {
                f"{depth:,} queued": lambda d=depth, c=cancel: _queue_cost(few[OURS], d, c)
                for depth in (100, 20_000)
            }
            rows.append(await compare(f"Parent CPU per task {verb}", "µs", measures, 3))
        measures = {
            "2 workers": lambda: cpu_per_task(few[OURS], 1024),
            "64 workers": lambda: cpu_per_task(many[OURS], 1024),
        }
        return [*rows, await compare("Parent CPU per task, 1,024 callers", "µs", measures)]


async def idle():
    async with started([]) as pools:
        await rate(pools[OURS], 16)
        await asyncio.sleep(1)
        workers = [psutil.Process(worker.pid) for worker in pools[OURS].pool.stats().workers]

        def switches():
            return sum(
                process.num_ctx_switches().voluntary for process in [psutil.Process(), *workers]
            )

        before = switches()
        await asyncio.sleep(3)
        wakeups = switches() - before - 1  # Less the end of that sleep.
        memory = [worker.memory_info().rss / 1e6 for worker in workers]
    return printed(
        Row("Idle worker, resident", "MB", {OURS: memory}),
        Row("Idle pool, wake-ups in 3 s", "count", {OURS: [wakeups]}),
    )


async def overload(seconds=0.5, limit=0.1):
    """Ten times the load that the workers can take, arriving whatever the pool does."""
    rounds, waits, refusals, capacities = 30_000, [], [], []
    expected, me = work.hash_password(rounds), psutil.Process()
    async with started([], max_queue=64, max_queue_wait=limit) as pools:
        pool = pools[OURS].pool
        pool.on("task:finished", lambda event: event.outcome == "ok" and waits.append(event.wait))

        async def capacity():
            capacities.append(
                await rate(pools[OURS], 4, work.hash_password, rounds, expected, seconds)
            )
            return capacities[-1]

        async def call():
            start = perf_counter()
            try:
                check(await pool.run(work.hash_password, rounds) == expected, OURS)
            except RejectedError:
                refusals.append(perf_counter() - start)

        async def flooded():
            start, sent, before = perf_counter(), 0, len(waits)
            async with asyncio.TaskGroup() as group:
                while (elapsed := perf_counter() - start) < seconds:
                    while sent < elapsed * capacities[0] * 10:
                        group.create_task(call())
                        sent += 1
                    await asyncio.sleep(0.001)
            return (len(waits) - before) / (perf_counter() - start)

        await capacity()
        memory, measures = me.memory_info().rss, {OURS: flooded, "capacity": capacity}
        served = await take_turns(measures, 5, ("capacity",))
        growth = me.memory_info().rss - memory
    return printed(
        Row("10x overload, completed", "tasks/s", served, ("capacity",)),
        Row(
            "Median refusal, until its caller resumes",
            "µs",
            {OURS: [statistics.median(refusals) * 1e6]},
        ),
        Row(f"Longest wait under a {limit * 1e3:g} ms limit", "ms", {OURS: [max(waits) * 1e3]}),
        Row("Memory growth", "MB", {OURS: [growth / 1e6]}),
    )
