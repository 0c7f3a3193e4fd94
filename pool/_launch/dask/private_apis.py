"""Every part of Dask that the launcher needs and that Dask does not document.

Each is used here only, and has a test that names it.
"""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from distributed.core import send_recv

if TYPE_CHECKING:
    from distributed import Client, Worker
    from distributed.comm import Comm


def client_status(client: Client) -> str:
    """Such as "running", "closing" or "closed"."""
    return str(client.status)


def client_loop(client: Client) -> asyncio.AbstractEventLoop:
    loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
    return loop


def connection_args(client: Client) -> dict[str, Any]:
    """The client's credentials. Its `Security` does not say which role's the client uses."""
    return dict(client.connection_args)


async def running_cores(client: Client) -> dict[str, int]:
    """By node. Unlike `Client.nthreads`, this leaves out nodes that are paused or leaving."""
    return dict(await client.scheduler.ncores_running())


async def run_on_node(comm: Comm, function: Callable[..., None], *args: object) -> str | None:
    """Returns the text of the function's exception, if any.

    `Client.run` goes through the scheduler, which is slow to give up on a node that has died.
    """
    reply = await send_recv(
        comm, op="run", function=pickle.dumps(function), args=pickle.dumps(args)
    )
    return None if reply["status"] == "OK" else str(reply["exception_text"])


def add_handler(worker: Worker, name: str, handler: Callable[..., object]) -> None:
    worker.handlers[name] = handler


async def call_handler(comm: Comm, name: str, **arguments: object) -> None:
    """The handler gets the node's end of the comm, and keeps it until it returns."""
    await comm.write({"op": name, "reply": False, **arguments})


def encode_on_the_loop(comm: Comm) -> None:
    """Dask otherwise measures each message to choose a thread, which costs more than encoding."""
    comm.allow_offload = False


def close_socket(comm: Comm) -> None:
    """Unlike `abort`, this does not touch the comm's loop. A comm within a process has none."""
    if (stream := getattr(comm, "stream", None)) and stream.socket:
        stream.socket.close()
