"""Starting, closing and reopening a pool, and looking into it."""

import asyncio
import dataclasses
import gc
import os

import anyio
import psutil
import pytest
from prometheus_client import CollectorRegistry

from glasspool import Pool, PoolClosedError, WorkerCrashError
from glasspool.telemetry import instrument
from support import tasks
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.leaks import no_leaks_from
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


@one_loop
async def test_constructing_and_inspecting_start_nothing(make_pool):
    before = psutil.Process().children()
    pool = make_pool(size=3)
    assert await pool.stacks() == {}
    assert (pool.stats().state, pool.stats().size, pool.stats().workers) == ("new", 3, ())
    assert psutil.Process().children() == before


async def test_ready_waits_for_every_worker_and_can_be_repeated(make_pool):
    pool = make_pool(size=2)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        other = await calls.start(pool.ready)
        await pool.ready()
        assert pool.stats().ready == 2
        await other
    await pool.ready()
    assert len(recorder.of("worker:ready")) == 2
    assert len(recorder.of("pool:started")) == 1


async def test_state_follows_the_life_of_the_pool(make_pool, tmp_path):
    gate = tasks.Gate(tmp_path)
    pool = make_pool(initializer=tasks.hold, initargs=(gate,))
    async with calls_to(pool, tmp_path) as calls:
        starting = await calls.start(pool.ready)
        assert (pool.stats().state, pool.stats().workers[0].state) == ("starting", "starting")
        gate.open()
        await starting
        assert (pool.stats().state, pool.stats().workers[0].state) == ("running", "idle")
        held = await calls.hold()
        closing = await calls.start(pool.close)
        assert pool.stats().state == "closing"
        held.gate.open()
        await closing
    assert (pool.stats().state, pool.stats().workers) == ("closed", ())


async def test_close_refuses_new_work_and_finishes_the_rest(make_pool, tmp_path):
    pool = make_pool()
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        running, queued = await calls.hold(), await calls.run(tasks.add, 1, 2)
        closers = [await calls.start(pool.close) for _ in range(2)]
        with pytest.raises(PoolClosedError, match="closing"):
            await pool.run(tasks.echo)
        assert not any(closer.done for closer in closers)
        running.gate.open()
        for closer in closers:
            await closer
        assert await queued == 3
        assert not psutil.pid_exists(await running)
    assert [event.reason for event in recorder.of("worker:exit")] == ["close"]
    assert recorder.events[-1].name == "pool:closed"
    assert_books_balance(recorder, pool.stats())


async def test_close_finishes_work_accepted_before_any_worker_was_ready(make_pool):
    pool = make_pool()
    async with calls_to(pool) as calls:
        call = await calls.run(tasks.add, 1, 2)
        await pool.close()
        assert await call == 3


@pytest.mark.parametrize("how", ["destroy", "timeout", "cancelled close"])
async def test_destroying_fails_unfinished_calls_and_ends_workers(make_pool, tmp_path, how):
    pool = make_pool()
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        unfinished = [await calls.hold(), await calls.run(tasks.echo)]
        pid = pool.stats().workers[0].pid
        if how == "cancelled close":
            await (await calls.start(pool.close)).cancel()
        else:
            await (pool.destroy() if how == "destroy" else pool.close(timeout=0.02))
        assert pool.stats().state == "closed"
        assert not psutil.pid_exists(pid)
        for call in unfinished:
            with pytest.raises(PoolClosedError, match="destroyed"):
                await call
    assert recorder.of("worker:crash") == []
    assert_books_balance(recorder, pool.stats())


async def test_destroying_releases_a_caller_of_ready(make_pool, tmp_path):
    pool = make_pool(initializer=tasks.hold, initargs=(tasks.Gate(tmp_path),))
    async with calls_to(pool) as calls:
        waiting = await calls.start(pool.ready)
        await pool.destroy()
        with pytest.raises(PoolClosedError):
            await waiting


@one_loop
@pytest.mark.parametrize("how", ["close", "destroy"])
async def test_a_pool_that_never_started_can_be_ended_twice(make_pool, how):
    pool = make_pool()
    recorder = Recorder(pool)
    await getattr(pool, how)()
    await getattr(pool, how)()
    with pytest.raises(PoolClosedError, match=r"is closed.*ready\(\)"):
        await pool.run(tasks.echo)
    assert (pool.stats().state, recorder.events) == ("closed", [])


async def test_a_block_that_raises_still_finishes_accepted_work(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        with pytest.raises(LookupError):
            async with pool as entered:
                assert entered is pool
                assert pool.stats().ready == 1
                running, queued = await calls.hold(), await calls.run(tasks.add, 1, 2)
                running.gate.open()
                raise LookupError
        assert await queued == 3
    assert pool.stats().state == "closed"


async def test_a_cancelled_block_destroys(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        with anyio.CancelScope() as scope:
            async with pool:
                running = await calls.hold()
                scope.cancel()
                await anyio.sleep_forever()
        assert pool.stats().state == "closed"
        with pytest.raises(PoolClosedError):
            await running


async def test_an_interrupted_block_destroys(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        with pytest.raises(KeyboardInterrupt):
            async with pool:
                running = await calls.hold()
                raise KeyboardInterrupt
        with pytest.raises(PoolClosedError):
            await running


@one_loop
async def test_a_block_that_cannot_start_leaves_the_pool_closed(make_pool):
    pool = make_pool(initializer=tasks.fail, max_restarts=0)
    with pytest.raises(WorkerCrashError):
        async with pool:
            pytest.fail("the block ran")
    assert pool.stats().state == "closed"


async def test_reopening_keeps_listeners_and_counters(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    async with pool:
        first = await pool.run(os.getpid)
    with pytest.raises(PoolClosedError):
        await pool.run(os.getpid)
    await pool.ready()
    assert await pool.run(os.getpid) != first
    await pool.destroy()
    assert pool.stats().completed == 2
    names = [event.name for event in recorder.events if event.name.startswith("pool:")]
    assert names == ["pool:started", "pool:closed"] * 2
    assert_books_balance(recorder, pool.stats())


async def test_ready_during_a_close_reopens_after_it(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        closing, reopening = await calls.start(pool.close), await calls.start(pool.ready)
        held.gate.open()
        await closing
        await reopening
        assert await pool.run(os.getpid) != await held


async def test_a_pool_outlives_the_task_and_scope_that_started_it(make_pool):
    pool = make_pool()
    async with calls_to(pool) as calls:
        pid = await (await calls.run(os.getpid))
    assert await pool.run(os.getpid) == pid
    await pool.close()
    assert not psutil.pid_exists(pid)


@one_loop
@pytest.mark.local_only
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
async def test_workers_end_with_their_loop_and_the_next_use_starts_afresh(make_pool, backend):
    pool = make_pool()

    def use():
        return anyio.run(pool.run, os.getpid, backend=backend)

    first = await anyio.to_thread.run_sync(use)
    await until(lambda: not psutil.pid_exists(first))
    assert await pool.run(os.getpid) != first
    assert pool.stats().completed == 2


async def test_stats_show_what_runs_and_waits_to_any_thread(make_pool, tmp_path):
    pool = make_pool(size=2)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        before = pool.stats()
        idle, busy = sorted(before.workers, key=lambda worker: worker.state == "busy")
        assert (idle.state, idle.task, idle.running_for) == ("idle", None, None)
        assert (busy.state, busy.task) == ("busy", "support.tasks.hold")
        await calls.hold()
        await calls.run(tasks.echo)
        stats = await anyio.to_thread.run_sync(pool.stats)
        assert (stats.ready, stats.busy, stats.dead, stats.running, stats.queued) == (2, 2, 0, 2, 1)
        assert [worker.index for worker in stats.workers] == [0, 1]
        assert stats.workers[busy.index].running_for > busy.running_for > 0
        assert (before.busy, before.queued) == (1, 0)
        held.gate.open()
        assert await held == busy.pid
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.busy = 0


@pytest.mark.parametrize("fn", [tasks.hold, tasks.hold_async])
async def test_stacks_show_busy_workers_and_leave_them_unharmed(make_pool, tmp_path, fn):
    pool = make_pool(size=2)
    await pool.ready()
    assert await pool.stacks() == {}
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold(fn)
        (busy,) = [worker for worker in pool.stats().workers if worker.state == "busy"]
        # A worker that the system is slow to schedule gives no answer.
        while "GIL" in (stacks := await pool.stacks())[busy.index]:
            pass
        assert list(stacks) == [busy.index]
        assert f"in {fn.__name__}\n" in stacks[busy.index]
        held.gate.open()
        assert await held == busy.pid


@one_loop
async def test_stacks_report_a_worker_that_holds_the_gil(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold(tasks.hold_the_gil)
        while "holding the GIL" not in (await pool.stacks())[0]:
            pass
        assert not held.done
        assert pool.stats().busy == 1


@pytest.mark.parametrize("instrumented", [False, True])
async def test_a_pool_that_is_dropped_finishes_its_work_and_closes(instrumented):
    with no_leaks_from():
        pool = Pool(size=1)
        recorder = Recorder(pool)
        if instrumented:
            instrument(pool, registry=CollectorRegistry())
        async with pool.imap(abs, range(200)) as results:
            del pool
            assert [result async for result in results] == list(range(200))
        del results
        gc.collect()
        await recorder.wait("pool:closed")
    assert [event.reason for event in recorder.of("worker:exit")] == ["close"]


@one_loop
@pytest.mark.parametrize("method", ["close", "destroy"])
async def test_an_asyncio_timeout_around_the_end_leaves_nothing_and_is_not_lost(
    make_pool, tmp_path, method
):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await (pool.close(1e-4) if method == "close" else pool.destroy())
        assert pool.stats().state == "closed"


async def test_a_pool_that_is_dropped_cancels_a_listener_that_never_returns():
    async def listener(_):
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    with no_leaks_from(), anyio.fail_after(60):
        pool, cancelled = Pool(size=1), anyio.Event()
        pool._core.timing.listener_grace = 0
        pool.on("pool:started", listener)
        await pool.ready()
        del pool
        await cancelled.wait()
