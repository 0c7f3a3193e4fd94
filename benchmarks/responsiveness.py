"""The demo's health route while thumbnails saturate it: in the pool, and on the event loop."""

import asyncio
import contextlib
import statistics
from time import perf_counter

from examples.demo import tasks
from examples.demo.traffic import PHOTO

from .harness import Row, check, printed
from .servers import served

CALLERS = 16  # Four for each worker, and too few to be refused.
PROBE_EVERY = 0.01


class Inline:
    async def run(self, name, *args):
        return getattr(tasks, name)(*args)


def pooled():
    from examples.demo.service import app

    return app


def inline():
    from glasspool.asgi import get_pool

    app = pooled()
    app.dependency_overrides[get_pool] = Inline
    return app


async def request(port, line, body=b""):
    """One request on a new connection. Bare streams, so that the client costs little CPU."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        head = f"{line} HTTP/1.1\r\nhost: demo\r\nconnection: close\r\ncontent-length: {len(body)}"
        writer.write(f"{head}\r\n\r\n".encode() + body)
        check((await reader.read()).startswith(b"HTTP/1.1 200"), line)


async def measure(port, callers, seconds):
    start, made, waits = perf_counter(), [], []

    async def call():
        while perf_counter() < start + seconds:
            await request(port, "POST /thumbnail", PHOTO)
            made.append(perf_counter())

    async def probe():
        sent = perf_counter()
        await request(port, "GET /health")
        waits.append((perf_counter() - sent) * 1e3)

    async with asyncio.TaskGroup() as group:
        for _ in range(callers):
            group.create_task(call())
        # Probes do not wait for one another, or a stalled server would be asked less often.
        while perf_counter() < start + seconds:
            group.create_task(probe())
            await asyncio.sleep(PROBE_EVERY)
    cuts = statistics.quantiles(waits, n=100, method="inclusive")
    return cuts[49], cuts[98], len(made) / (made[-1] - start) if made else 0


async def responsiveness(seconds=4):
    with served(pooled) as with_pool, served(inline) as without:
        for server in (with_pool, without):
            await server.listening()
            await request(server.port, "POST /thumbnail", PHOTO)
        loads = {
            "idle": await measure(with_pool.port, 0, seconds / 2),
            "work in the pool": await measure(with_pool.port, CALLERS, seconds),
            "work on the loop": await measure(without.port, CALLERS, seconds),
        }
    titles = ("GET /health, median", "ms"), ("GET /health, p99", "ms"), ("Thumbnails", "requests/s")
    return printed(
        *(
            Row(*title, {name: [figures[index]] for name, figures in loads.items()})
            for index, title in enumerate(titles)
        )
    )
