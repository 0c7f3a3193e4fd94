"""Lets one test body drive a pool in each of the ways that it can be used."""

import asyncio
import contextlib
import functools
import gc
import itertools
import os
import threading
import time
from collections import Counter
from multiprocessing import resource_tracker

import anyio
import psutil
import pytest
from faults import tasks

from glasspool import Executor, Pool, PoolClosedError

PATIENCE = 60
# Each way has one event loop, which covers them all without multiplying the tests.
WAYS = {
    "plain": "trio",
    "ahead": ("asyncio", {"use_uvloop": True}),
    "concurrent": "asyncio",
    "executor": "asyncio",
}


def ways(*names):
    return pytest.mark.parametrize("way", names)


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not (value := condition()):
            await anyio.sleep(0.003)
    return value


def wait_until(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.003)
    return value


def numbers_in(path):
    """What tasks have noted there so far."""
    return [int(line) for line in path.read_text().split()] if path.exists() else []


async def noted(path, count=1):
    await until(lambda: len(numbers_in(path)) >= count)
    return numbers_in(path)[count - 1]


def is_gone(process):
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def outcome(call):
    try:
        return await call
    except Exception as error:
        return error


async def gather(*calls):
    """Results and errors, in order."""
    results = [None] * len(calls)

    async def collect(index):
        results[index] = await outcome(calls[index])

    async with anyio.create_task_group() as group:
        for index in range(len(calls)):
            group.start_soon(collect, index)
    return results


@contextlib.asynccontextmanager
async def background(fn, *args):
    """Gives a list that gets the call's outcome. Leaving cancels it."""
    box = []

    async def collect():
        box.append(await outcome(fn(*args)))

    async with anyio.create_task_group() as group:
        group.start_soon(collect)
        yield box
        group.cancel_scope.cancel()


@contextlib.contextmanager
def nothing_left():
    """Shared memory has no name, so it can only be left as a descriptor."""
    resource_tracker.ensure_running()  # The pipe to it lasts as long as the program.
    me = psutil.Process()
    children, threads, fds = set(me.children()), set(threading.enumerate()), me.num_fds()
    yield
    assert set(me.children()) <= children
    assert not [t for t in set(threading.enumerate()) - threads if "glasspool" in t.name]
    if me.num_fds() > fds:
        gc.collect()  # A kept traceback may lead to a message that was never sent.
    assert me.num_fds() <= fds, os.listdir("/dev/fd")


class Subject:
    """A pool, with a record of its events."""

    def __init__(self, module=None, **options):
        self.pool = self._make(module, {"size": 1, "max_queue": None, **options})
        self.events = []
        self.pool.on("*", self.events.append)
        self.stats = self.pool.stats

    def _make(self, module, options):
        return Pool(module, **options)

    async def run(self, fn, *args, **options):
        return await self.pool.run(fn, *args, **options)

    async def ready(self):
        await self.pool.ready()

    async def close(self):
        await self.pool.close()

    async def destroy(self):
        await self.pool.destroy()

    def of(self, name, **fields):
        return [
            event
            for event in list(self.events)
            if event.name == name and all(getattr(event, k) == v for k, v in fields.items())
        ]

    async def event(self, name, count=1, **fields):
        await until(lambda: len(self.of(name, **fields)) >= count)
        return self.of(name, **fields)[count - 1]

    async def idle(self):
        """Returns the workers' pids."""

        def pids():
            stats = self.stats()
            calm = not (stats.queued or stats.running or stats.busy) and stats.ready == stats.size
            return calm and [worker.pid for worker in stats.workers]

        return await until(pids)

    async def still_serves(self):
        assert await self.run(tasks.echo, "next", timeout=None) == "next"

    def check_the_books(self):
        finished = Counter(event.task_id for event in self.of("task:finished"))
        assert set(finished.values()) <= {1}
        assert {event.task_id for event in self.of("task:queued")} <= set(finished)
        ended = Counter(event.pid for event in self.of("worker:exit") + self.of("worker:crash"))
        assert all(ended[event.pid] == 1 for event in self.of("worker:ready"))
        stats = self.stats()
        assert stats.completed + stats.failed + stats.cancelled + stats.rejected == len(finished)


class Concurrent(Subject):
    def _make(self, module, options):
        return Pool(module, **{"concurrency": 3, **options})


class Ahead(Subject):
    """Runs each task amid a burst of a name measured as short, so that it is handed ahead.

    The rest of the burst are bystanders, which must get their own results whatever it does.
    """

    def __init__(self, module=None, **options):
        super().__init__(module, **options)
        self._names = None
        self._bystanders = []

    async def ready(self):
        await self.pool.ready()
        if self._names is None:
            # A slow task spoils its name, so there are several.
            names = [tasks.Named(f"short{number}") for number in range(6)]
            for name in names * 2:
                await self.pool.run(name, int, timeout=None)
            self._names = itertools.cycle(names)

    async def run(self, fn, *args, **options):
        if self._names is None:
            await self.ready()
        name = next(self._names)
        for _ in range(self.pool.size):
            self._add_bystander(name)
        call = asyncio.ensure_future(self.pool.run(name, fn, *args, **options))
        self._add_bystander(name)
        return await call

    def _add_bystander(self, name):
        call = self.pool.run(name, int, len(self._bystanders), timeout=None)
        self._bystanders.append(asyncio.ensure_future(outcome(call)))

    async def destroy(self):
        await self.pool.destroy()
        for number, result in enumerate(await asyncio.gather(*self._bystanders)):
            assert result == number or isinstance(result, PoolClosedError)


class ThroughExecutor(Subject):
    def _make(self, module, options):
        return Executor(module=module, **options)

    async def run(self, fn, *args, **options):
        if options:
            return await self._in_thread(functools.partial(self.pool.run, fn, *args, **options))
        future = self.pool.submit(fn, *args)
        return await asyncio.wrap_future(future)

    async def ready(self):
        await self._in_thread(self.pool.ready)

    async def close(self):
        await self._in_thread(self.pool.shutdown)

    async def destroy(self):
        await self._in_thread(self.pool.kill_workers)

    async def _in_thread(self, fn):
        return await anyio.to_thread.run_sync(fn, abandon_on_cancel=True)


SUBJECTS = {"plain": Subject, "ahead": Ahead, "concurrent": Concurrent, "executor": ThroughExecutor}
