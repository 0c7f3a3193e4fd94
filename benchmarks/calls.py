"""Throughput and latency of single calls."""

import functools
import os
import subprocess
import sys
from time import perf_counter

import anyio

from . import work
from .harness import check, compare
from .pools import PEERS, Anyio, each, started


async def rate(pool, callers, fn=work.echo, argument=None, expected=None, seconds=0.4):
    """Tasks a second from callers that each wait for one result and then ask again."""
    run, done = pool.run, 0
    deadline = perf_counter() + seconds

    async def caller(number):
        nonlocal done
        sent, wanted = (number, number) if argument is None else (argument, expected)
        while perf_counter() < deadline:
            if await run(fn, sent) != wanted:
                check(False, pool.name)
            done += 1

    start = perf_counter()
    async with anyio.create_task_group() as group:
        for number in range(callers):
            group.start_soon(caller, number)
    return done / (perf_counter() - start)


async def round_trip(pool, seconds=0.4):
    return 1e6 / await rate(pool, 1, seconds=seconds)


async def tiny():
    program = "from benchmarks.work import echo_pipe; echo_pipe(0, 1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:

        async def bare_pipe(count=3000):
            requests, replies = child.stdin.fileno(), child.stdout.fileno()
            start = perf_counter()
            for _ in range(count):
                os.write(requests, b"x")
                await anyio.wait_readable(replies)
                check(os.read(replies, 64) == b"x", "the pipe")
            return (perf_counter() - start) / count * 1e6

        async with started() as pools:
            measures = {**each(pools, round_trip), "bare pipe": bare_pipe}
            trip = await compare(
                "Round trip, one caller", "µs", measures, references=("bare pipe",)
            )
            rates = [
                await compare(f"Tiny tasks, {n} callers", "tasks/s", each(pools, rate, n))
                for n in (16, 256)
            ]
            return [*rates, trip]


async def _on_other_loop(loop, peers):
    async with started(peers) as pools:
        rates = each(pools, functools.partial(rate, seconds=0.1), 16)
        return [
            await compare(f"Tiny tasks, 16 callers, {loop}", "tasks/s", rates),
            await compare(f"Round trip, {loop}", "µs", each(pools, round_trip, 0.1)),
        ]


async def uvloop():
    return await _on_other_loop("uvloop", PEERS)


async def trio():
    return await _on_other_loop("trio", [Anyio])
