"""Each pool behind `await run(fn, *args, timeout=None)`, with its own timeout where it has one.

Imports are local, so that a scenario and its workers load only the pool under test.
"""

import asyncio
import multiprocessing

WORKERS = 2
# Safe in a process with threads, and the default on Linux from Python 3.14.
CONTEXT = multiprocessing.get_context("forkserver")


def glasspool(initializer=None):
    from glasspool import Pool

    return Pool(size=WORKERS, initializer=initializer).run


def executor(initializer=None):
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(WORKERS, CONTEXT, initializer)
    return _submit_to(lambda: pool)


def loky(initializer=None):
    from loky import get_reusable_executor

    # Asking for it at every call is how loky replaces a broken executor.
    return _submit_to(lambda: get_reusable_executor(WORKERS, initializer=initializer))


def _submit_to(get_executor):
    async def run(fn, *args, timeout=None):
        future = get_executor().submit(fn, *args)
        return await asyncio.wait_for(asyncio.wrap_future(future), timeout)

    return run


def mp_pool(initializer=None):
    pool = CONTEXT.Pool(WORKERS, initializer)

    async def run(fn, *args, timeout=None):
        return await asyncio.to_thread(pool.apply_async(fn, args).get, timeout)

    return run


def pebble(initializer=None):
    from pebble import ProcessPool

    pool = ProcessPool(WORKERS, initializer=initializer, context=CONTEXT)

    async def run(fn, *args, timeout=None):
        return await asyncio.get_running_loop().run_in_executor(pool, fn, timeout, *args)

    return run


def to_process():
    import anyio
    import anyio.to_process

    limiter = anyio.CapacityLimiter(WORKERS)

    async def run(fn, *args, timeout=None):
        with anyio.fail_after(timeout):
            return await anyio.to_process.run_sync(fn, *args, cancellable=True, limiter=limiter)

    return run


PEERS = {
    "glasspool": glasspool,
    "ProcessPoolExecutor": executor,
    "multiprocessing.Pool": mp_pool,
    "pebble": pebble,
    "loky": loky,
    "anyio.to_process": to_process,
}
