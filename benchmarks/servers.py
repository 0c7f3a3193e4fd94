"""Runs an ASGI application under uvicorn, in a process of its own."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import dataclass

from .harness import check


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    async def listening(self):
        while True:
            check(self.process.poll() is None, "uvicorn")
            with contextlib.suppress(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", self.port)).close()
                return
            await asyncio.sleep(0.05)


@contextlib.contextmanager
def served(factory, **env):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    target = f"{factory.__module__}:{factory.__name__}"
    flags = ["--factory", "--host=127.0.0.1", f"--port={port}", "--log-level=warning"]
    command = [sys.executable, "-m", "uvicorn", *flags, target]
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            yield Server(process, port)
        finally:
            process.terminate()
