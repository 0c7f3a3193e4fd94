"""Runs the service and its load driver on one event loop, until a signal or a deadline."""

import asyncio
import contextlib
import logging
import signal
import socket
import sys
from collections.abc import Iterator

import uvicorn

from .service import app
from .traffic import Traffic


class OneLine(logging.Formatter):
    """Leaves out an incident's stack, which the live page shows."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        text = super().formatMessage(record)
        return text.partition("\n")[0] if record.name == "glasspool" else text


class Server(uvicorn.Server):
    """Leaves signals to the demo, which stops its traffic before its server."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.listening = asyncio.Event()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.listening.set()


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _serve(listener: socket.socket, duration: float) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop.set)
    url = url_of(listener)
    traffic = Traffic(url)
    server = Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=10))

    async def drive() -> None:
        await server.listening.wait()
        print(f"Live page  {url}/\nMetrics    {url}/metrics\nHealth     {url}/health")
        print(f"Stops on Ctrl-C{f' or after {duration:g} s' if duration else ''}.", flush=True)
        if duration:
            loop.call_later(duration, stop.set)
        await traffic.loop(stop)
        server.should_exit = True

    async with asyncio.TaskGroup() as group:
        group.create_task(drive())
        await server.serve([listener])
    print("Stopped. Answers:", ", ".join(f"{n} {kind}" for kind, n in traffic.seen.most_common()))


def run(listener: socket.socket, duration: float) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(OneLine("%(asctime)s %(message)s", "%H:%M:%S"))
    # The middleware logs each request that a crash or timeout fails, and those have a line already.
    handler.addFilter(lambda record: (record.name, record.module) != ("glasspool", "asgi"))
    logging.root.addHandler(handler)
    asyncio.run(_serve(listener, duration))
