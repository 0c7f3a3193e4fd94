"""Tasks that do real work, against what the cores can do with nothing sent."""

import io
import json
import random
import timeit
from time import monotonic

from . import work
from .calls import rate
from .harness import OURS, Row, check, compare, printed, selection
from .pools import CONTEXT, WORKERS, each, started

CORES = "cores alone"


def _document(size):
    return json.dumps([{"id": n, "tags": ["a", "b"], "score": n / 7} for n in range(size)])


def _photo(size):
    from PIL import Image

    side = max(16, int((size * 16) ** 0.5))
    noise = Image.frombytes("RGB", (32, 32), random.Random(1).randbytes(32 * 32 * 3))
    noise.resize((side, side)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def sized(fn, make, seconds):
    """An argument on which `fn` takes about this long."""
    size = 1000
    for _ in range(4):
        argument = make(size)
        took = min(timeit.repeat(lambda argument=argument: fn(argument), number=1, repeat=4))
        size = max(1, int(size * seconds / took))
    return make(size)


async def _cores_alone(cores, fn, argument, expected, seconds):
    start = monotonic()
    loops = cores.starmap(work.repeat_until, [(start + seconds, fn, argument)] * WORKERS, 1)
    elapsed = monotonic() - start
    check(all(result == expected for _, result in loops), CORES)
    return sum(calls for calls, _ in loops) / elapsed


async def _row(pools, cores, name, fn, make, ms):
    argument = sized(fn, make, ms / 1000)
    seconds, rounds = (0.15, 7) if ms == 1 else (0.2, 3)
    job = fn, argument, fn(argument), seconds
    measures = {**each(pools, rate, 8, *job), CORES: lambda: _cores_alone(cores, *job)}
    return await compare(name, "tasks/s", measures, rounds, (CORES,))


def _share_of_cores(row):
    pairs = zip(row.samples[OURS], row.samples[CORES], strict=True)
    shares = [100 * ours / cores for ours, cores in pairs]
    return Row(f"{row.name}: share of the cores' own rate", "%", {OURS: shares})


async def real():
    kinds = (
        ("Hashing", work.hash_password, int, 1),
        ("Parsing", work.parse, _document, 1),
        ("Thumbnails", work.thumbnail, _photo, 1),
        ("Hashing", work.hash_password, int, 50),
    )
    rows = []
    async with started() as pools:
        with CONTEXT.Pool(WORKERS) as cores:
            for kind, fn, make, ms in kinds:
                if selection.has_row(name := f"{kind}, {ms} ms each"):
                    rows.append(await _row(pools, cores, name, fn, make, ms))
                    if ms == 1:
                        rows += printed(_share_of_cores(rows[-1]))
    return rows
