"""Runs in a program that has one pool to itself, and takes a sample whenever it is asked to."""

import asyncio
import sys
from time import perf_counter

from .harness import check
from .pools import EVERY_SETTING, running

SPELLS = 4
SPELL_SECONDS = 0.02


def answer_turns(**measures):
    """Opens the pool that the arguments name, then answers each measure's name with a sample."""
    name, size = sys.argv[1:]

    async def main():
        async with running([EVERY_SETTING[name]], int(size)) as pools:
            print("ready", flush=True)
            # Reading blocks the loop, which has nothing to do between turns.
            for line in sys.stdin:
                print(await measures[line.strip()](pools[name]), flush=True)

    asyncio.run(main())


async def _quickest(call):
    """Microseconds a call in the quickest of a few spells, which is the least disturbed one."""
    means = []
    for _ in range(SPELLS):
        start, calls = perf_counter(), 0
        while (elapsed := perf_counter() - start) < SPELL_SECONDS:
            await call()
            calls += 1
        means.append(elapsed / calls * 1e6)
    return min(means)


async def quickest_round_trip(pool, fn, argument, expected):
    async def call():
        check(await pool.run(fn, argument) == expected, pool.name)

    return await _quickest(call)


async def quickest_failure(pool, fn, argument):
    """The same for a task that raises `ValueError(argument)`."""

    async def call():
        try:
            await pool.run(fn, argument)
        except ValueError as error:
            check(error.args == (argument,), pool.name)
        else:
            check(False, pool.name)

    return await _quickest(call)


async def batch_rate(pool, fn, items):
    """Tasks a second, when one is submitted for each item before any is awaited."""
    expected, start, done = [fn(item) for item in items], perf_counter(), 0
    while (elapsed := perf_counter() - start) < SPELLS * SPELL_SECONDS:
        results = await asyncio.gather(*(pool.run(fn, item) for item in items))
        check(results == expected, pool.name)
        done += len(items)
    return done / elapsed
