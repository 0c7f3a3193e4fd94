"""Throughput and latency of single calls."""

import io
import json
import os
import random
import subprocess
import sys
from time import perf_counter

import anyio

from . import work
from .harness import check, compare
from .pools import CONTEXT, WORKERS, Anyio, each, started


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


async def round_trip(pool):
    return 1e6 / await rate(pool, 1)


async def _tiny(pools, suffix=""):
    return [
        await compare(
            f"Tiny tasks, {callers} callers{suffix}", "tasks/s", each(pools, rate, callers)
        )
        for callers in (16, 256)
    ]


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
            return [*await _tiny(pools), trip]


async def uvloop():
    async with started() as pools:
        trip = await compare("Round trip, uvloop", "µs", each(pools, round_trip))
        return [*await _tiny(pools, ", uvloop"), trip]


async def trio():
    async with started([Anyio]) as pools:
        trip = await compare("Round trip, trio", "µs", each(pools, round_trip))
        return [*await _tiny(pools, ", trio"), trip]


def _document(size):
    return json.dumps([{"id": n, "tags": ["a", "b"], "score": n / 7} for n in range(size)])


def _photo(size):
    from PIL import Image

    side = max(16, int((size * 16) ** 0.5))
    noise = Image.frombytes("RGB", (32, 32), random.Random(1).randbytes(32 * 32 * 3))
    noise.resize((side, side)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _sized(fn, make, seconds):
    """An argument on which `fn` takes about this long."""
    size = 1000
    for _ in range(4):
        argument = make(size)
        fn(argument)
        start = perf_counter()
        work.repeat(fn, argument, 3)
        size = max(1, int(size * seconds / ((perf_counter() - start) / 3)))
    return make(size)


async def real():
    kinds = (
        ("Hashing", work.hash_password, int),
        ("Parsing", work.parse, _document),
        ("Thumbnails", work.thumbnail, _photo),
    )
    rows = []
    async with started() as pools:
        with CONTEXT.Pool(WORKERS) as cores:
            for name, fn, make in kinds:
                for ms in (1, 50):
                    argument, seconds = _sized(fn, make, ms / 1000), 0.4 if ms == 1 else 0.8

                    async def alone(job=(fn, argument, int(seconds * 1000 / ms))):
                        start = perf_counter()
                        cores.starmap(work.repeat, [job] * WORKERS, chunksize=1)
                        return WORKERS * job[2] / (perf_counter() - start)

                    measures = each(pools, rate, 8, fn, argument, fn(argument), seconds)
                    measures["cores alone"] = alone
                    title = f"{name}, {ms} ms each"
                    rows.append(await compare(title, "tasks/s", measures, 5, ("cores alone",)))
    return rows
