"""Each pool behind one async interface, set up as an expert would for a server."""

import asyncio
import concurrent.futures
import contextlib
import functools
import multiprocessing

import anyio
import anyio.to_process
import loky
import pebble
from prometheus_client import CollectorRegistry

from glasspool import Pool
from glasspool.telemetry import instrument

from . import work
from .harness import OURS

WORKERS = 2

# The quickest start that is safe in a process with threads, and the default from Python 3.14.
CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = [
    "benchmarks.work",
    "concurrent.futures.process",
    "multiprocessing.pool",
    "multiprocessing.popen_forkserver",
    "multiprocessing.synchronize",
    "pebble",
]
CONTEXT.set_forkserver_preload(PRELOADED)
START_METHODS = ("fork", "forkserver", "spawn")


def instrumented(pool):
    instrument(pool, registry=CollectorRegistry())
    return pool


class Glasspool:
    name = OURS

    def __init__(self, size, **options):
        self.pool = instrumented(Pool(size=size, timeout=60, **options))
        self.run = self.pool.run

    async def close(self):
        await self.pool.close()


class Anyio:
    name = "anyio"

    def __init__(self, size):
        self.limiter = anyio.CapacityLimiter(size)

    async def run(self, fn, *args):
        return await anyio.to_process.run_sync(fn, *args, limiter=self.limiter, cancellable=True)

    async def close(self):
        pass


class Multiprocessing:
    name = "mp.Pool"

    def __init__(self, size, method="fork", **options):
        self.pool = multiprocessing.get_context(method).Pool(size, **options)

    def run(self, fn, *args):
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self.pool.apply_async(
            fn,
            args,
            callback=lambda value: loop.call_soon_threadsafe(future.set_result, value),
            error_callback=lambda error: loop.call_soon_threadsafe(future.set_exception, error),
        )
        return future

    async def close(self):
        self.pool.close()
        self.pool.join()


class ProcessPool:
    name = "ProcessPoolExecutor"

    def __init__(self, size, method="forkserver", **options):
        self.size, self.method, self.options = size, method, options
        self.pool = self.build()

    def build(self):
        context = multiprocessing.get_context(self.method)
        return concurrent.futures.ProcessPoolExecutor(self.size, context, **self.options)

    def run(self, fn, *args):
        return asyncio.wrap_future(self.pool.submit(fn, *args))

    def rebuild(self):
        self.pool.shutdown(wait=False)
        self.pool = self.build()

    async def close(self):
        self.pool.shutdown()


class Loky(ProcessPool):
    name = "loky"

    def __init__(self, size, method="loky"):
        super().__init__(size, method)

    def build(self):
        return loky.ProcessPoolExecutor(self.size, context=loky.backend.get_context(self.method))


def loky_by_name(size):
    """Sends a script's functions by name. By default loky sends their globals with every call."""
    loky.set_loky_pickler("pickle")
    return Loky(size, "loky_init_main")


class Pebble:
    name = "pebble"

    def __init__(self, size, **options):
        self.pool = pebble.ProcessPool(size, context=CONTEXT, **options)

    def run(self, fn, *args):
        return asyncio.wrap_future(self.pool.schedule(fn, args))

    async def close(self):
        self.pool.stop()
        self.pool.join()


PEERS = (Anyio, Multiprocessing, ProcessPool, Pebble, Loky)


def with_start_method(peer, method):
    def build(size):
        pool = peer(size, method)
        pool.name = f"{peer.name}/{method}"
        return pool

    return build


# What builds each pool, with every start method of those in the standard library.
EVERY_SETTING = {
    OURS: Glasspool,
    Anyio.name: Anyio,
    **{
        f"{peer.name}/{method}": with_start_method(peer, method)
        for peer in (Multiprocessing, ProcessPool)
        for method in START_METHODS
    },
    Pebble.name: Pebble,
    Loky.name: loky_by_name,
}


async def reach_every_worker(pool, size, task=work.pid_after):
    """Runs `task`, which returns its process id, until `size` workers have. Returns the ids."""
    pids = set()

    async def call():
        pids.add(await pool.run(task, 0.05))

    with anyio.fail_after(60):
        while len(pids) < size:
            async with anyio.create_task_group() as group:
                for _ in range(size):
                    group.start_soon(call)
    return pids


@contextlib.asynccontextmanager
async def running(builders, size=WORKERS):
    """The pools that `builders` make, by name, with every worker running."""
    async with contextlib.AsyncExitStack() as stack:
        pools = {}
        for build in builders:
            pool = build(size)
            stack.push_async_callback(pool.close)
            pools[pool.name] = pool
        async with anyio.create_task_group() as group:
            for pool in pools.values():
                group.start_soon(reach_every_worker, pool, size)
        yield pools


def started(peers=PEERS, size=WORKERS, **options):
    """glasspool with these options, and the peers."""
    return running([functools.partial(Glasspool, **options), *peers], size)


def each(pools, measure, *args):
    """`measure(pool, *args)` for each pool, as `compare` wants them."""
    return {name: lambda pool=pool: measure(pool, *args) for name, pool in pools.items()}
