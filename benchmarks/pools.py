"""Each pool behind one async interface, set up as an expert would for a server."""

import asyncio
import concurrent.futures
import contextlib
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
CONTEXT.set_forkserver_preload(["benchmarks.work", "concurrent.futures.process", "pebble"])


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

    def __init__(self, size):
        # With forkserver its manager thread spins, and it is many times slower.
        self.pool = multiprocessing.get_context("fork").Pool(size)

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
        self.pool.terminate()


class ProcessPool:
    name = "ProcessPoolExecutor"

    def __init__(self, size):
        self.size = size
        self.pool = self.build()

    def build(self):
        return concurrent.futures.ProcessPoolExecutor(self.size, CONTEXT)

    def run(self, fn, *args):
        return asyncio.wrap_future(self.pool.submit(fn, *args))

    def rebuild(self):
        self.pool.shutdown(wait=False)
        self.pool = self.build()

    async def close(self):
        self.pool.shutdown()


class Loky(ProcessPool):
    name = "loky"

    def build(self):
        return loky.ProcessPoolExecutor(self.size)


class Pebble:
    name = "pebble"

    def __init__(self, size):
        self.pool = pebble.ProcessPool(size, context=CONTEXT)

    def run(self, fn, *args):
        return asyncio.wrap_future(self.pool.schedule(fn, args))

    async def close(self):
        self.pool.stop()
        self.pool.join()


PEERS = (Anyio, Multiprocessing, ProcessPool, Pebble, Loky)


@contextlib.asynccontextmanager
async def started(peers=PEERS, size=WORKERS, **options):
    """glasspool and the peers by name, with every worker running."""
    async with contextlib.AsyncExitStack() as stack:
        pools = {}
        for pool in (Glasspool(size, **options), *(peer(size) for peer in peers)):
            stack.push_async_callback(pool.close)
            pools[pool.name] = pool

            async def occupy(pool=pool):
                await pool.run(work.nap, 0.3)

            async with anyio.create_task_group() as group:
                for _ in range(size):
                    group.start_soon(occupy)
        yield pools


def each(pools, measure, *args):
    """`measure(pool, *args)` for each pool, as `compare` wants them."""
    return {name: lambda pool=pool: measure(pool, *args) for name, pool in pools.items()}
