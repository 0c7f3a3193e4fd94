"""Large values there and back."""

import asyncio
import functools
import random
import statistics
from time import perf_counter

from glasspool import SharedBuffer, move

from . import work
from .harness import OURS, check, compare
from .pools import each, started

KIB, MIB = 1 << 10, 1 << 20


def _bytes(size):
    return (random.Random(size).randbytes(min(size, MIB)) * -(-size // MIB))[:size]


def _label(size):
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"


async def there_and_back(pool, value, same=lambda a, b: a == b, seconds=0.1):
    """The median of the transfers that fit the time, and of three unless they take 0.3 s."""
    times = []
    while sum(times) < (seconds if len(times) >= 3 else 0.3):
        start = perf_counter()
        result = await pool.run(work.echo, value)
        times.append(perf_counter() - start)
        check(same(result, value), pool.name)
        del result
    return statistics.median(times) * 1e3


async def _sizes(pools, sizes, rounds):
    briefly = functools.partial(there_and_back, seconds=0.03)
    return [
        await compare(f"bytes, {_label(n)}", "ms", each(pools, briefly, _bytes(n)), rounds)
        for n in sizes
    ]


async def medium():
    async with started() as pools:
        return await _sizes(pools, [n * KIB for n in (8, 32, 64, 256)], 11)


async def large():
    import numpy

    async with started() as pools:
        rows = await _sizes(pools, [MIB], 7) + await _sizes(pools, [16 * MIB, 64 * MIB], 5)
        measures = each(pools, there_and_back, {"name": "photo", "data": _bytes(4 * MIB)})
        rows.append(await compare("bytes in a dict, 4 MiB", "ms", measures, 3))
        array = numpy.arange(32 * MIB // 8, dtype=float)
        measures = each(pools, there_and_back, array, numpy.array_equal)
        return [*rows, await compare("NumPy array, 32 MiB", "ms", measures, 3)]


def _moving(pool, size):
    buffer = SharedBuffer(size)
    buffer.view[:] = _bytes(size)

    async def measure():
        nonlocal buffer
        times = []
        while sum(times) < 0.05:
            buffer.view[0] = first = len(times) % 255
            start = perf_counter()
            buffer = await pool.run(work.stamp, move(buffer))
            check(buffer.view[-1] == first + 1, OURS)
            times.append(perf_counter() - start)
        return statistics.median(times) * 1e3

    return {OURS: measure}


async def moves():
    async with started([]) as pools:
        return [
            await compare(f"move, {_label(size)}", "ms", _moving(pools[OURS], size))
            for size in (MIB, 256 * MIB)
        ]


async def longest_stall(pool, value):
    async def cross():
        return await pool.run(work.echo, value)

    crossing, longest = asyncio.ensure_future(cross()), 0
    while not crossing.done():
        start = perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, perf_counter() - start - 0.001)
    check(crossing.result() == value, pool.name)
    return longest * 1e3


async def stall():
    async with started() as pools:
        measures = each(pools, longest_stall, _bytes(64 * MIB))
        return [await compare("Longest loop stall, 64 MiB", "ms", measures, 5)]
