"""Runs a pool's workers on a Dask cluster. Needs `glasspool[dask]`."""

from __future__ import annotations

try:
    from distributed import Client
except ModuleNotFoundError as error:
    error.add_note("glasspool.dask needs Dask: pip install 'glasspool[dask]'")
    raise

from ._launch.dask.link import DaskSpawner, require_running
from ._launch.dask.nodes import Nodes
from ._launch.launcher import Capabilities, Spawner, WorkerSpec
from ._loops.loop import Loop
from ._platform.system import require_posix
from ._values.arguments import seconds

__all__ = ["DaskLauncher"]


class DaskLauncher:
    """Starts each worker as a process of its own on a node of `client`'s cluster.

    The client may be synchronous or asynchronous, and must outlive the pool. A node that is
    silent for `node_timeout` seconds counts as lost.
    """

    capabilities = Capabilities()

    def __init__(self, client: Client, *, node_timeout: float = 30.0) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"client must be a distributed.Client, not {client!r}")
        self._client = client
        self._nodes = Nodes(client, seconds("node_timeout", node_timeout))

    def default_size(self) -> int:
        """The cluster's cores now, which Dask calls threads."""
        require_running(self._client)
        cores: int = self._client.scheduler_info(n_workers=0)["total_threads"]
        if not cores:
            raise ValueError(
                'size="auto" means the Dask cluster\'s cores, and it has no nodes. '
                "Give a size, or construct the pool once nodes have joined."
            )
        return cores

    def open(self, spec: WorkerSpec, loop: Loop) -> Spawner:
        require_posix()
        return DaskSpawner(self._nodes, spec, loop)
