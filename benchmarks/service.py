"""End to end: one web service for each pool, under load from this process."""

import asyncio
import contextlib
import statistics
from time import perf_counter

from . import work
from .harness import Row, check, printed, selection, take_turns
from .pools import each
from .real_tasks import sized
from .servers import served
from .service_app import POOLS, application

CONNECTIONS = 16
SECONDS = 0.5


async def _load(server, rounds):
    """Requests a second, and their p99 in ms. Bare streams, so that the client costs little CPU."""
    request = f"GET /hash/{rounds} HTTP/1.1\r\nhost: service\r\n\r\n".encode()
    expected, waits = work.hash_password(rounds).hex().encode(), []

    async def client(reader, writer):
        with contextlib.closing(writer):
            while (sent := perf_counter()) < start + SECONDS:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                check(head.startswith(b"HTTP/1.1 200"), "the service")
                check(await reader.readexactly(len(expected)) == expected, "the service")
                waits.append(perf_counter() - sent)

    streams = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(CONNECTIONS)]
    start = perf_counter()
    await asyncio.gather(*(client(*pair) for pair in streams))
    requests_per_second = len(waits) / (perf_counter() - start)
    return requests_per_second, statistics.quantiles(waits, n=100, method="inclusive")[98] * 1e3


async def service():
    rounds = sized(work.hash_password, int, 0.001)
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(served(application, POOL=name))
            for name in filter(selection.has_contender, POOLS)
        }
        for server in servers.values():
            await server.listening()
        samples = await take_turns(each(servers, _load, rounds), 7)
    rates = {name: [rate for rate, _ in turns] for name, turns in samples.items()}
    p99s = {name: [p99 for _, p99 in turns] for name, turns in samples.items()}
    return printed(
        Row("Web service, 1 ms of work a request", "requests/s", rates),
        Row("Web service, p99", "ms", p99s),
    )
