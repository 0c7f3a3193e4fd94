"""The pool's end of a worker on a Dask node.

The pool's loop and the Dask client's may be on different threads. They share only the channel's
queues and the inbox.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from ..._errors import PoolError
from ..._loops.inbox import Inbox
from ..._loops.loop import Callback, Loop
from ..._platform.forks import disown_after_fork
from ..._platform.processes import Usage
from ..._transport.wire import MAX_CONCURRENCY, TICKET
from ..._values.death import Death
from ..launcher import LinkListener, WorkerSpec
from .channel import CHUNK, Channel, Message
from .nodes import Node, Nodes, NoNodeError
from .private_apis import call_handler, client_loop, client_status, close_socket
from .relay import HANDLER

if TYPE_CHECKING:
    from distributed import Client
    from distributed.comm import Comm

_SUSPECT_AFTER = 4  # Missed heartbeats, after which new workers avoid the node.
_LOOP_END = 0.2  # From a loop's cancelling its tasks to its closing.
_ORPHANED = Death("node-lost", detail="its Dask client was closed")
_KILLED = Death("signal", signal="SIGKILL")


def require_running(client: Client) -> None:
    if (status := client_status(client)) != "running":
        raise PoolError(
            f"the Dask client is {status}, and a pool needs one that is running; after a "
            "long loss of its scheduler, that takes a new client and pool"
        )


class DaskSpawner:
    def __init__(self, nodes: Nodes, spec: WorkerSpec, loop: Loop) -> None:
        self._link_arguments = nodes, spec, loop
        self._no_entries: list[str] = []

    def launch(self, listener: LinkListener) -> DaskLink:
        return DaskLink(*self._link_arguments, listener)

    def with_env(self, env: dict[str, str]) -> DaskSpawner:
        nodes, spec, loop = self._link_arguments
        return DaskSpawner(nodes, replace(spec, env=env), loop)

    def import_path(self) -> list[str]:
        """A worker takes its node's path."""
        return self._no_entries

    def expect_import(self, module: str) -> None:
        """Each worker starts afresh."""

    def close(self, then: Callback) -> bool:
        return True

    def abandon(self) -> None:
        """Each link has closed its own comm."""


class DaskLink:
    """Runs on the pool's loop."""

    tickets = files = None

    def __init__(self, nodes: Nodes, spec: WorkerSpec, loop: Loop, listener: LinkListener) -> None:
        self._loop = loop
        self._listener = listener
        self._inbox: Inbox[Message] = Inbox(self._schedule, self._drain)
        self._over = False
        self._memory = 0
        self._usage: Usage | None = None  # Only while a dump or the death is being reported.
        self._sent = 0  # Bytes of tickets.
        self._latest = bytearray()  # The tickets of all tasks that can still be unfinished.
        self._session = Session(nodes, spec, self._post)
        self._channel = self._session.channel

    def send(self, tickets: bytes, frames: bytes) -> None:
        if tickets:
            self._session.idle, self._session.worked = False, True
            self._sent += len(tickets)
            self._latest += tickets
            del self._latest[: -MAX_CONCURRENCY * TICKET.size]
        self._channel.send_data(frames, tickets)

    def control(self, frames: bytes) -> None:
        self._channel.send_urgent("control", frames)

    def dump(self) -> None:
        self._channel.send_urgent("dump")

    def dump_so_far(self) -> str | None:
        return None  # The file is on the node.

    def memory(self) -> int:
        return self._memory

    def usage(self) -> Usage | None:
        return self._usage

    def is_stopped(self) -> bool:
        return False

    def rest(self) -> None:
        if not self._session.idle:
            self._session.idle = True
            self._channel.send("rest")

    def kill(self) -> None:
        self._session.call(self._session.kill)

    def abandon(self) -> None:
        self._over = True
        self._session.abandon()

    def _post(self, batch: Sequence[Message]) -> None:
        """From either loop."""
        self._inbox.extend(batch)
        self._inbox.wake()

    def _schedule(self, callback: Callback) -> None:
        (self._loop.call_soon if self._loop.is_current() else self._loop.call_from_thread)(callback)

    def _drain(self) -> None:
        try:
            self.poll()
        finally:
            if self._inbox and not self._over:
                self._inbox.wake()

    def poll(self) -> None:
        budget = CHUNK  # So that a flood of logs leaves the loop time for other work.
        while self._inbox and budget > 0 and not self._over:
            name, *args = self._inbox.popleft()
            if name == "data":
                budget -= len(args[0])
                self._channel.used(len(args[0]))
                self._listener.received(bytes(args[0]))  # A view, if the node is in this process.
            elif name == "memory":
                self._memory = args[0]
            elif name == "spawned":
                self._listener.spawned(args[0], self._session.address)
            elif name == "output_ended":
                self._listener.output_ended()
            elif name == "dumped":
                self._usage = args[1]
                self._listener.dumped(args[0])
                self._usage = None
            elif name == "usage":
                self._usage = args[0]
            elif name == "displaced":
                self._listener.displaced()
            elif name == "ended":
                self._ended(*args)
            elif name == "cancelled":
                # If the pool shares the loop that is ending, it must not respawn on it.
                self._loop.call_later(_LOOP_END, lambda: self._post([("ended", _ORPHANED, None)]))

    def _ended(self, death: Death, claimed: int | None) -> None:
        """A lost node cannot say which tickets were `claimed`, so all that were sent count."""
        self._over = True
        if claimed is None:
            unclaimed = sum(len(m[2]) for m in self._channel.unsent if m[0] == "data")
        else:
            unclaimed = self._sent - claimed
        self._channel.unsent.clear()
        self._listener.exited(death, bytes(self._latest[-unclaimed:]) if unclaimed else b"")


class Session:
    """Runs on the Dask client's loop: finds a node, then keeps the comm to its relay."""

    def __init__(self, nodes: Nodes, spec: WorkerSpec, post: Callable[[Sequence[Message]], None]):
        self.channel = Channel(self.call)
        self.idle = True
        self.worked = self.leaving = False
        self._nodes = nodes
        self._spec = spec
        self._post = post
        self._loop = client_loop(nodes.client)
        self._context = Context()
        self._beat = min(0.5, nodes.timeout / 4)
        self._missed = 0  # Counted, not timed, so that a stall of this loop loses no node.
        self._node: Node | None = None
        self._comm: Comm | None = None
        self._death: Death | None = None
        self._claimed: int | None = None
        self._task: asyncio.Task[None] | None = None
        try:
            require_running(nodes.client)
            if self._loop.is_closed():
                raise PoolError("the Dask client's event loop has ended")
        except PoolError as error:
            death = Death("start-failed", detail=f"it could not be launched: {error}")
            post([("ended", death, None)])
        else:
            disown_after_fork(self)
            self.call(self._start)

    def call(self, callback: Callback) -> None:
        """From either loop. A loop that has closed has ended the session."""
        if asyncio._get_running_loop() is self._loop:
            callback()
        else:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(callback, context=self._context)

    def _start(self) -> None:
        # In an empty context, so that it keeps nothing of the request that started the worker.
        self._task = self._loop.create_task(self._run(), context=Context())
        self._task.add_done_callback(self._finish, context=self._context)
        self._timer = self._loop.call_later(self._beat, self._tick, context=self._context)

    async def _run(self) -> None:
        self._node, comm = await self._nodes.place(self)
        self._comm = comm
        threads = self._nodes.threads_each(self._node, self._spec.neighbours)
        await call_handler(comm, HANDLER, spec=asdict(self._spec), threads=threads, beat=self._beat)
        await self.channel.run(comm, self._receive)

    def _receive(self, batch: Sequence[Message]) -> None:
        self._missed = 0
        self._post(batch)
        for message in batch:
            if message[0] == "exited":
                self._claimed = message[2]
                self.end(Death(*message[1]))

    def _tick(self) -> None:
        self._timer = self._loop.call_later(self._beat, self._tick)
        if client_status(self._nodes.client) in ("closing", "closed"):
            self.end(_ORPHANED)
        elif self._node is not None:
            self._missed += 1
            if self._missed > _SUSPECT_AFTER:
                self._node.avoid()
            if self._missed * self._beat > self._nodes.timeout:
                self.end(self._lose(f"was silent for node_timeout={self._nodes.timeout:g} s"))

    @property
    def address(self) -> str | None:
        return self._node.address if self._node else None

    def _lose(self, how: str) -> Death:
        assert self._node is not None
        self._nodes.lost(self._node)
        return Death("node-lost", detail=f"its Dask node {self._node.address} {how}")

    def abandon(self) -> None:
        """From either loop, or from none."""
        if self._loop.is_closed():
            self.disown()
        else:
            self.call(lambda: self.end(_KILLED))

    def disown(self) -> None:
        """Close the comm without its loop, which has ended or, after a fork, is the parent's."""
        comm, self._comm = self._comm, None
        if comm is not None:
            close_socket(comm)

    def displace(self) -> None:
        self.leaving = True
        self._post([("displaced",)])

    def kill(self) -> None:
        if self._node is None:
            self.end(_KILLED)
        else:
            self.channel.send_urgent("kill")

    def end(self, death: Death) -> None:
        self._death = self._death or death
        if self._task is not None:
            self._task.cancel()

    def _finish(self, task: asyncio.Task[None]) -> None:
        self._timer.cancel()
        comm, self._comm = self._comm, None
        if comm is not None:
            comm.abort()
        self._nodes.release(self)
        error = None if task.cancelled() else task.exception()
        death = self._death or (None if error is None else self._explain(error))
        if death is None:
            self._post([("cancelled",)])
            return
        if self._node is not None:
            failed_to_start = not self.worked and (death.exit_code or death.cause == "start-failed")
            if failed_to_start:
                self._node.avoid()
            elif self.worked and not self._node.avoided:
                self._node.faults = 0
        self._post([("ended", death, self._claimed)])

    def _explain(self, error: BaseException) -> Death:
        if self._node is None:
            detail = str(error) if isinstance(error, NoNodeError) else repr(error)
            return Death("start-failed", detail=detail)
        return self._lose("was lost" if isinstance(error, OSError) else f"failed with {error!r}")
