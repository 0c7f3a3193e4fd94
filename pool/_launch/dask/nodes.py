"""Which node a worker goes to. All of this runs on the Dask client's event loop."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol, TypeVar

from distributed import Client
from distributed.comm import Comm, connect

from . import relay
from .private_apis import connection_args, run_on_node, running_cores

SURVEY_EVERY = 0.5
CONNECT_TIMEOUT = 3.0  # Dask retries a refused connection for this long.
AVOID_FOR = 5.0  # Doubles with each fault in a row.
MAX_AVOID = 600.0
CANCEL_GRACE = 0.25

T = TypeVar("T")


class NoNodeError(Exception):
    """Its text is a clause that says why no node can take a worker."""


class PlacedWorker(Protocol):
    """What placement needs to know about a worker."""

    idle: bool
    leaving: bool

    def displace(self) -> None: ...


@dataclass(eq=False)
class Node:
    address: str
    cores: int = 1
    workers: set[PlacedWorker] = field(default_factory=set)
    avoided: bool = False  # It is used only if no other node will do, until it passes a check.
    faults: int = 0
    check_at: float = 0.0

    def avoid(self) -> None:
        if not self.avoided:
            self.avoided = True
            self.check_at = monotonic() + min(AVOID_FOR * 2 ** min(self.faults, 10), MAX_AVOID)
            self.faults += 1

    def staying(self) -> list[PlacedWorker]:
        return [worker for worker in self.workers if not worker.leaving]


def least_loaded(loads: dict[Node, int]) -> Node:
    return min(loads, key=lambda node: (node.avoided, (loads[node] + 1) / node.cores))


def misplaced(nodes: Iterable[Node]) -> list[PlacedWorker]:
    """The workers that should leave nodes with more workers than cores, for less crowded ones."""
    staying = {node: sorted(node.staying(), key=lambda worker: worker.idle) for node in nodes}
    loads = {node: len(workers) for node, workers in staying.items()}
    for _ in range(sum(len(node.workers) - load for node, load in loads.items())):
        loads[least_loaded(loads)] += 1
    movers = []
    while crowded := [node for node in loads if loads[node] > node.cores and staying[node]]:
        source, target = max(crowded, key=lambda n: loads[n] / n.cores), least_loaded(loads)
        if target.avoided or (loads[target] + 1) / target.cores >= loads[source] / source.cores:
            break
        movers.append(staying[source].pop())
        loads[source] -= 1
        loads[target] += 1
    return movers


async def _connecting(
    step: Coroutine[Any, Any, T], discard: Callable[[T], object] = lambda _: None
) -> T:
    """Dask loses a socket if it is cancelled just as it connects, so give `step` time to end."""

    def settle(_: object) -> None:
        if not task.cancelled() and task.exception() is None:
            discard(task.result())

    task = asyncio.create_task(step)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.add_done_callback(settle)
        task.get_loop().call_later(CANCEL_GRACE, task.cancel)
        await asyncio.wait([task], timeout=CANCEL_GRACE)
        raise
    return task.result()


class Nodes:
    """Dask's list of nodes, watched for as long as any worker is on one."""

    def __init__(self, client: Client, timeout: float) -> None:
        self.client = client
        self.timeout = timeout
        self._nodes: dict[str, Node] = {}
        self._node_of: dict[PlacedWorker, Node] = {}
        self._surveying = asyncio.Lock()
        self._surveyed = self._lost_at = -math.inf
        self._watcher: asyncio.Task[None] | None = None

    async def place(self, worker: PlacedWorker) -> tuple[Node, Comm]:
        tried: set[Node] = set()
        reason = "the Dask cluster has no running nodes; start one, or call wait_for_workers first"
        while True:
            await self._survey()
            loads = {n: len(n.staying()) for n in self._nodes.values() if n not in tried}
            if not loads:
                # A node that was just lost is probably being restarted.
                if monotonic() > self._lost_at + self.timeout:
                    raise NoNodeError(reason)
                await asyncio.sleep(SURVEY_EVERY)
                continue
            node = self._node_of[worker] = least_loaded(loads)
            node.workers.add(worker)
            self._watcher = self._watcher or asyncio.create_task(self._watch())
            try:
                return node, await self._open(node)
            except NoNodeError as error:
                reason = str(error)
                tried.add(node)
                node.avoid()
                self.release(worker)

    def release(self, worker: PlacedWorker) -> None:
        if node := self._node_of.pop(worker, None):
            node.workers.remove(worker)
        if self._watcher and not self._node_of:
            self._watcher.cancel()
            self._watcher = None

    def lost(self, node: Node) -> None:
        self._lost_at = monotonic()
        node.avoid()

    def threads_each(self, node: Node, size: int) -> int:
        """The node's cores, divided among its share of a pool of `size`."""
        total = sum(other.cores for other in {node, *self._nodes.values()})
        return max(1, node.cores // math.ceil(size * node.cores / total))

    async def _survey(self) -> None:
        asked = monotonic()
        async with self._surveying:
            if self._surveyed > asked:
                return
            began = monotonic()
            try:
                async with asyncio.timeout(self.timeout):
                    cores = await _connecting(running_cores(self.client))
            except Exception as error:
                raise NoNodeError(f"the Dask scheduler cannot be reached ({error!r})") from error
            self._surveyed = began
        # A node that has paused is not listed, but keeps its workers.
        known = {node.address: node for node in (*self._node_of.values(), *self._nodes.values())}
        self._nodes = {address: known.get(address) or Node(address) for address in cores}
        for address, node in self._nodes.items():
            node.cores = max(1, cores[address])

    async def _open(self, node: Node) -> Comm:
        """Connect to the node, and see that it can relay."""
        comm = None
        try:
            async with asyncio.timeout(self.timeout):
                comm = await _connecting(
                    connect(node.address, CONNECT_TIMEOUT, **connection_args(self.client)),
                    discard=lambda late: late.abort(),
                )
                refusal = await run_on_node(comm, relay.install, relay.VERSION)
            if refusal is None:
                opened, comm = comm, None
                return opened
            problem = f"cannot run glasspool: {refusal}"
        except OSError as error:
            problem = f"cannot be reached from this process: {error!r}"
        except Exception as error:
            problem = f"cannot load glasspool, which every node needs installed: {error!r}"
        finally:
            if comm is not None:
                comm.abort()
        raise NoNodeError(f"Dask node {node.address} {problem}")

    async def _watch(self) -> None:
        async with asyncio.TaskGroup() as checks:
            while True:
                await asyncio.sleep(SURVEY_EVERY)
                with contextlib.suppress(NoNodeError):
                    await self._survey()
                for node in self._nodes.values():
                    if node.avoided and node.check_at <= monotonic():
                        node.check_at = monotonic() + self.timeout + AVOID_FOR
                        checks.create_task(self._check(node))
                for worker in misplaced(self._nodes.values()):
                    worker.displace()

    async def _check(self, node: Node) -> None:
        try:
            (await self._open(node)).abort()
            node.avoided = False
        except NoNodeError:
            node.check_at = monotonic() + AVOID_FOR
