"""Runs the service and its load driver. Set by HOST, PORT and DURATION; see docs/demo.md."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

import uvicorn

from .service import app
from .traffic import Traffic

N = TypeVar("N", int, float)


class OneLine(logging.Formatter):
    """Leaves out an incident's stack, which the live page shows."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return super().formatMessage(record).partition("\n")[0]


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


def setting(name: str, kind: Callable[[str], N], default: N, most: float, meaning: str) -> N:
    text = os.environ.get(name) or str(default)
    with contextlib.suppress(ValueError):
        if 0 <= (value := kind(text)) <= most:
            return value
    sys.exit(f"{name} must be {meaning}, not {text!r}.")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        sys.exit(
            f"Cannot listen on {host} port {port}: {error.strerror}. Set another PORT or HOST."
        )


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def run(listener: socket.socket, duration: float) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop.set)
    url = url_of(listener)
    traffic = Traffic(url)
    server = Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=10))
    async with asyncio.TaskGroup() as group:
        group.create_task(server.serve([listener]))
        await server.listening.wait()
        print(f"Live page  {url}/\nMetrics    {url}/metrics\nHealth     {url}/health")
        print(f"Stops on Ctrl-C{f' or after {duration:g} s' if duration else ''}.", flush=True)
        if duration:
            loop.call_later(duration, stop.set)
        await traffic.loop(stop)
        server.should_exit = True
    print("Stopped. Answers:", ", ".join(f"{n} {kind}" for kind, n in traffic.seen.most_common()))


def main() -> None:
    port = setting("PORT", int, 8000, 65535, "a number from 0 (any free port) to 65535")
    duration = setting("DURATION", float, 600.0, math.inf, "seconds, or 0 for no limit")
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(OneLine("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.root.addHandler(handler)
    with listen(os.environ.get("HOST") or "127.0.0.1", port) as listener:
        asyncio.run(run(listener, duration))


if __name__ == "__main__":
    main()
