"""A real `LocalCluster` on loopback, in a process of its own.

There, its nannies cannot change this process's environment, and it ends if this process does.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


class Cluster:
    def __init__(self, folder):
        env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
            ),
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            # Nodes then start in a fraction of the time.
            "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD": "forkserver",
        }
        self.process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=env,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = json.loads(self.process.stdout.readline())

    def _ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def add(self, *cores):
        """Start a node for each number of cores, and return the addresses."""
        return self._ask(cores)

    def clear(self):
        self._ask(None)

    def client(self, **options):
        from distributed import Client

        return Client(self.address, set_as_default=False, timeout=60, **options)

    def close(self):
        self.process.communicate(timeout=60)


@contextlib.contextmanager
def running_cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("dask"))) as cluster:
        yield cluster


async def serve(replies):
    import asyncio
    import itertools
    import logging

    from distributed import LocalCluster

    names = itertools.count()
    options = {"n_workers": 0, "memory_limit": 0, "silence_logs": logging.CRITICAL, **LOOPBACK}
    async with LocalCluster(asynchronous=True, **options) as cluster:
        print(json.dumps(cluster.scheduler_address), file=replies, flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            if (request := json.loads(line)) is None:
                cluster.worker_spec.clear()
            spec = cluster.new_spec
            added = {
                next(names): {**spec, "options": {**spec["options"], "nthreads": cores}}
                for cores in request or ()
            }
            cluster.worker_spec.update(added)
            await cluster
            while len(cluster.scheduler.running) != len(cluster.worker_spec):
                await asyncio.sleep(0.01)
            addresses = [cluster.workers[name].worker_address for name in added]
            print(json.dumps(addresses), file=replies, flush=True)


if __name__ == "__main__":
    import asyncio

    # What tasks print must not be taken for a reply.
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        asyncio.run(serve(replies))
