"""Finds and disturbs the processes of a test's own cluster."""

import contextlib
import os
from collections import Counter

import psutil

from support.calls import until


def pid_of(client, address):
    return client.run(os.getpid, workers=[address])[address]


def node_of(worker_pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(psutil.Process(worker_pid).ppid()).ppid()  # Past its template.


def workers_by_node(pool):
    """How many ready workers each node has, by the pid of its Dask worker."""
    pids = [worker.pid for worker in pool.stats().workers if worker.state in ("idle", "busy")]
    return Counter(map(node_of, pids))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.asynccontextmanager
async def frozen(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        await until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
