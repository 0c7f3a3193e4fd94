"""The part that runs on a Dask node: it drives one local worker for each comm from a pool."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Sequence
from dataclasses import astuple
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ..._loops.asyncio_loop import AsyncioLoop
from ..._loops.loop import Callback, nothing
from ..._platform import system
from ..._values.death import Death
from ..launcher import WorkerSpec
from ..local.spawner import LocalLauncher
from .channel import Channel, Message
from .private_apis import add_handler

if TYPE_CHECKING:
    from distributed import Worker
    from distributed.comm import Comm

HANDLER = "glasspool_relay"
VERSION = version("glasspool")


def install(pool_version: str, dask_worker: Worker) -> None:
    system.require_posix()
    if pool_version != VERSION:
        raise RuntimeError(f"it has glasspool {VERSION}, and the pool has {pool_version}")
    add_handler(dask_worker, HANDLER, serve)


async def serve(comm: Comm, spec: dict[str, Any], threads: int, beat: float) -> None:
    """The worker lives no longer than the comm, so it ends with a pool that vanishes."""
    # A node may have only a part of its machine.
    neighbours = math.ceil(system.usable_cpus() / threads)
    relay = Relay(WorkerSpec(**{**spec, "neighbours": neighbours}), beat)
    with contextlib.closing(relay), contextlib.suppress(OSError):
        await relay.channel.run(comm, relay.carry_out)


class _PausingLoop(AsyncioLoop):
    """Can stop reading from a worker, whose writes then block as they do under a slow pool."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._readers: dict[int, Callback] = {}
        self._paused = False

    def watch(self, fd: int, callback: Callback, write: bool = False) -> None:
        if not write:
            self._readers[fd] = callback
        if write or not self._paused:
            super().watch(fd, callback, write)

    def unwatch(self, fd: int, write: bool = False) -> None:
        if not write:
            self._readers.pop(fd, None)
        super().unwatch(fd, write)

    def pause_reading(self, paused: bool) -> None:
        if paused != self._paused:
            self._paused = paused
            for fd, callback in self._readers.items():
                if paused:
                    super().unwatch(fd)
                else:
                    super().watch(fd, callback)


class Relay:
    """Listens to a local worker's link, and passes everything on to the pool."""

    def __init__(self, spec: WorkerSpec, beat: float) -> None:
        self._loop = _PausingLoop(asyncio.get_running_loop())
        self.channel = Channel(lambda wake: wake())
        self._beat = beat
        self._tickets = 0  # Bytes of them given to the worker.
        self._cancel_beat: Callback = nothing
        self._spawner = LocalLauncher().open(spec, self._loop)
        self._link = self._spawner.launch(self)
        self._heartbeat()

    def _heartbeat(self) -> None:
        self.channel.send_urgent("memory", self._link.memory())
        self._cancel_beat = self._loop.call_later(self._beat, self._heartbeat)

    def carry_out(self, batch: Sequence[Message]) -> None:
        link = self._link
        for name, *args in batch:
            if name == "data":
                frames, tickets = args
                self._tickets += len(tickets)
                link.send(tickets, frames)
                self.channel.used(len(frames))
            elif name == "control":
                link.control(*args)
            elif name == "dump":
                link.dump()
            elif name == "rest":
                link.rest()
            elif name == "kill":
                link.kill()
        self._loop.pause_reading(self.channel.congested)

    def close(self) -> None:
        self._cancel_beat()
        self._link.abandon()
        self._spawner.abandon()

    def spawned(self, pid: int, node: str | None = None) -> None:
        self.channel.send("spawned", pid)

    def received(self, data: bytes) -> None:
        if not self._tickets:
            # The pool checks a fresh worker's size as soon as it is ready.
            self.channel.send("memory", self._link.memory())
        self.channel.send_data(data)
        self._loop.pause_reading(self.channel.congested)

    def output_ended(self) -> None:
        self.channel.send("output_ended")

    def dumped(self, stack: str | None) -> None:
        self.channel.send("dumped", stack, self._link.usage())

    def displaced(self) -> None:
        self.channel.send("displaced")

    def exited(self, death: Death, unread_tickets: bytes) -> None:
        self.channel.send("usage", self._link.usage())
        self.channel.send("exited", astuple(death), self._tickets - len(unread_tickets))
