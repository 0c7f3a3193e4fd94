"""Listeners of a task's events run in a copy of the context of the task's caller."""

import gc
import os
import weakref
from contextvars import ContextVar

import anyio
import pytest

import glasspool
from glasspool import Executor, QueueFullError, TaskTimeoutError, WorkerCrashError
from glasspool.hooks import Hook
from support import tasks
from support.calls import calls_to, until

pytestmark = pytest.mark.anyio

request = ContextVar("request", default=None)


def watch(pool, name="task:finished"):
    seen = []
    pool.on(name, lambda _: seen.append(request.get()))
    return seen


def count_to(count):
    yield from range(count)


async def test_each_event_of_a_task_has_its_own_callers_context(make_pool):
    seen, pool = {}, make_pool(size=1)
    pool.on("*", lambda event: seen.setdefault(request.get(), []).append(event.name))

    async def call(name):
        request.set(name)
        await pool.run(glasspool.report_progress, 1)

    await pool.ready()
    async with anyio.create_task_group() as group:
        for name in "abc":
            group.start_soon(call, name)
    for name in "abc":
        assert seen[name] == ["task:queued", "task:started", "task:progress", "task:finished"]


async def test_timeouts_crashes_and_refusals_have_the_callers_context(make_pool, tmp_path):
    pool = make_pool(size=1, max_queue=0, kill_timeout=0)
    seen = [watch(pool, f"worker:{name}") for name in ("timeout", "crash", "rejected")]
    request.set("slow")
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.hold, tasks.Gate(tmp_path), timeout=0.05)
    await until(lambda: pool.stats().ready and not pool.stats().busy)
    request.set("fatal")
    with pytest.raises(WorkerCrashError):
        await pool.run(os._exit, 1)
    (tmp_path / "calls").mkdir()
    async with calls_to(pool, tmp_path / "calls") as calls:
        await calls.hold()
        request.set("late")
        with pytest.raises(QueueFullError):
            await pool.run(abs, 1)
    assert seen == [["slow"], ["fatal"], ["late"]]


async def test_every_interface_of_a_pool_keeps_the_context(make_pool):
    seen = watch(pool := make_pool(size=1))
    request.set("map")
    await pool.map(abs, [1, 2], chunksize=1)
    request.set("stream")
    async with pool.stream(count_to, 2) as items:
        assert [item async for item in items] == [0, 1]
    request.set("batched")
    await pool.batched(sorted)(1)
    request.set("broadcast")
    await pool.broadcast(abs, 1)
    assert seen == ["map", "map", "stream", "batched", "broadcast"]


async def test_every_interface_of_an_executor_keeps_the_context():
    with Executor(1) as executor:
        seen = watch(executor)
        request.set("submit")
        executor.submit(abs, 1).result()
        request.set("map")
        results = executor.map(abs, [1, 2], chunksize=1)
        request.set("reading")
        list(results)
        request.set("stream")
        with executor.stream(count_to, 2) as items:
            list(items)
        request.set("broadcast")
        executor.broadcast(abs, 1)
    assert seen == ["submit", "map", "map", "stream", "broadcast"]


async def test_a_listener_changes_only_its_own_copy(make_pool):
    (pool := make_pool()).on("task:finished", lambda _: request.set("changed"))
    seen = watch(pool)
    request.set("mine")
    await pool.run(abs, 1)
    assert (seen, request.get()) == (["mine"], "mine")


async def test_an_async_listener_keeps_the_context_across_awaits_and_cancels(make_pool):
    seen = []

    async def listener(_):
        with anyio.move_on_after(0):
            await anyio.sleep_forever()
        seen.append(request.get())

    (pool := make_pool()).on("task:finished", listener)
    with Executor(1) as executor:  # Its loop is asyncio's, even if this one is trio's.
        executor.on("task:finished", listener)
        request.set("executor")
        executor.run(abs, 1)
    for name in "ab":
        request.set(name)
        await pool.run(abs, 1)
    await pool.close()
    assert seen == ["executor", "a", "b"]


class Request:
    pass


async def test_the_context_is_not_kept_for_listeners_that_cannot_use_it(tmp_path):
    class Counting(Hook):
        needs_caller_context = False

        def attached(self, pool):
            pool.on("task:finished", id)

    with Executor(1) as executor:
        executor.attach(Counting())
        executor.on("worker:ready", id)
        executor.ready()
        token = request.set(Request())
        reference, gate = weakref.ref(request.get()), tasks.Gate(tmp_path)
        executor.submit(tasks.hold, gate)
        request.reset(token)
        gc.collect()
        was_freed = reference() is None
        gate.open()
    assert was_freed


async def test_a_finished_future_does_not_keep_the_context():
    with Executor(1) as executor:
        executor.on("task:finished", id)
        executor.ready()
        token = request.set(Request())
        reference, future = weakref.ref(request.get()), executor.submit(abs, -1)
        request.reset(token)
    gc.collect()
    assert (future.result(), reference()) == (1, None)
