"""Large values there and back."""

import asyncio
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
    """The median of the transfers that fit the time, and of three unless they take seconds."""
    times = []
    while sum(times) < (seconds if len(times) >= 3 else 2):
        start = perf_counter()
        result = await pool.run(work.echo, value)
        times.append(perf_counter() - start)
        check(same(result, value), pool.name)
        del result
    return statistics.median(times) * 1e3


async def _sizes(pools, sizes, rounds):
    return [
        await compare(f"bytes, {_label(n)}", "ms", each(pools, there_and_back, _bytes(n)), rounds)
        for n in sizes
    ]


async def medium():
    async with started() as pools:
        return await _sizes(pools, [n * KIB for n in (1, 8, 32, 64, 100, 256, 700)], 11)


async def large():
    import numpy

    async with started() as pools:
        rows = await _sizes(pools, [n * MIB for n in (1, 3, 16, 64)], 3)
        for size in (MIB, 64 * MIB):
            measures = each(pools, there_and_back, {"name": "photo", "data": _bytes(size)})
            rows.append(await compare(f"bytes in a dict, {_label(size)}", "ms", measures, 3))
        array = numpy.arange(32 * MIB // 8, dtype=float)
        measures = each(pools, there_and_back, array, numpy.array_equal)
        return [*rows, await compare("NumPy array, 32 MiB", "ms", measures, 5)]


async def moves():
    rows = []
    async with started() as pools:
        for size in (MIB, 256 * MIB):
            data = _bytes(size)
            held = [SharedBuffer(size)]
            held[0].view[:] = data

            async def by_move(held=held):
                times = []
                while sum(times) < 0.1:
                    start = perf_counter()
                    held[0] = await pools[OURS].run(work.stamp, move(held[0]))
                    check(held[0].view[-1] == (held[0].view[0] + 1) % 256, OURS)
                    times.append(perf_counter() - start)
                return statistics.median(times) * 1e3

            measures = {**each(pools, there_and_back, data), OURS: by_move}
            rows.append(await compare(f"move, {_label(size)}", "ms", measures, 3))
    return rows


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
        measures = each(pools, longest_stall, _bytes(128 * MIB))
        return [await compare("Longest loop stall, 128 MiB", "ms", measures, 5)]
