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
SHUN_FOR = 5.0  # Doubles with each fault in a row.
MAX_SHUN = 600.0
CANCEL_GRACE = 0.25

T = TypeVar("T")


class NoNodeError(Exception):
    """Its text is a clause that says why no node can take a worker."""


class Tenant(Protocol):
    """A worker, as far as placing it goes."""

    idle: bool
    leaving: bool

    def displace(self) -> None: ...


@dataclass(eq=False)
class Node:
    address: str
    cores: int = 1
    tenants: set[Tenant] = field(default_factory=set)
    shunned: bool = False  # It is used only if no other node will do, until it passes a check.
    faults: int = 0
    check_at: float = 0.0

    def shun(self) -> None:
        if not self.shunned:
            self.shunned = True
            self.check_at = monotonic() + min(SHUN_FOR * 2 ** min(self.faults, 10), MAX_SHUN)
            self.faults += 1

    def staying(self) -> list[Tenant]:
        return [tenant for tenant in self.tenants if not tenant.leaving]


def roomiest(loads: dict[Node, int]) -> Node:
    return min(loads, key=lambda node: (node.shunned, (loads[node] + 1) / node.cores))


def misplaced(nodes: Iterable[Node]) -> list[Tenant]:
    """The workers that should leave nodes with more workers than cores, for less crowded ones."""
    staying = {node: sorted(node.staying(), key=lambda tenant: tenant.idle) for node in nodes}
    loads = {node: len(tenants) for node, tenants in staying.items()}
    for _ in range(sum(len(node.tenants) - load for node, load in loads.items())):
        loads[roomiest(loads)] += 1
    movers = []
    while crowded := [node for node in loads if loads[node] > node.cores and staying[node]]:
        source, target = max(crowded, key=lambda n: loads[n] / n.cores), roomiest(loads)
        if target.shunned or (loads[target] + 1) / target.cores >= loads[source] / source.cores:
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
        self._homes: dict[Tenant, Node] = {}
        self._surveying = asyncio.Lock()
        self._surveyed = self._lost_at = -math.inf
        self._watcher: asyncio.Task[None] | None = None

    async def place(self, tenant: Tenant) -> tuple[Node, Comm]:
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
            node = self._homes[tenant] = roomiest(loads)
            node.tenants.add(tenant)
            self._watcher = self._watcher or asyncio.create_task(self._watch())
            try:
                return node, await self._open(node)
            except NoNodeError as error:
                reason = str(error)
                tried.add(node)
                node.shun()
                self.release(tenant)

    def release(self, tenant: Tenant) -> None:
        if node := self._homes.pop(tenant, None):
            node.tenants.remove(tenant)
        if self._watcher and not self._homes:
            self._watcher.cancel()
            self._watcher = None

    def lost(self, node: Node) -> None:
        self._lost_at = monotonic()
        node.shun()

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
        known = {node.address: node for node in (*self._homes.values(), *self._nodes.values())}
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
                    if node.shunned and node.check_at <= monotonic():
                        node.check_at = monotonic() + self.timeout + SHUN_FOR
                        checks.create_task(self._check(node))
                for tenant in misplaced(self._nodes.values()):
                    tenant.displace()

    async def _check(self, node: Node) -> None:
        try:
            (await self._open(node)).abort()
            node.shunned = False
        except NoNodeError:
            node.check_at = monotonic() + SHUN_FOR
