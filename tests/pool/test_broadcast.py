"""`broadcast` runs a callable once on every live worker."""

import os
import signal

import anyio
import pytest

import glasspool
from glasspool import (
    Executor,
    PoolClosedError,
    SerializationError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerCrashError,
    task_info,
    worker_info,
)
from support import tasks
from support.calls import assert_books_balance, calls_to, lines, one_loop, until
from support.control_tasks import load
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


def pids(pool):
    return {worker.index: worker.pid for worker in pool.stats().workers}


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_it_runs_once_on_each_worker_of_a_new_pool(make_pool, tmp_path, concurrency):
    pool = make_pool(size=3, concurrency=concurrency, max_queue=0)
    recorder = Recorder(pool)
    assert await pool.broadcast(os.getpid) == pids(pool)
    await pool.broadcast(tasks.note, tmp_path / "log", "ran")
    assert lines(tmp_path / "log") == ["ran"] * 3
    await pool.restart()
    assert await pool.broadcast(lambda: worker_info().index) == {0: 0, 1: 1, 2: 2}
    await pool.close()
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_it_is_a_busy_workers_next_task_whatever_the_queue_holds(make_pool, tmp_path):
    pool, log = make_pool(max_queue=1), tmp_path / "log"
    async with calls_to(pool, tmp_path) as calls:
        running = await calls.hold()
        urgent = await calls.run(tasks.note, log, "urgent", priority=9)
        broadcast = await calls.start(lambda: pool.broadcast(tasks.note, log, "broadcast"))
        await until(lambda: pool.stats().queued == 2)
        running.gate.open()
        await broadcast, await urgent
    assert lines(log) == ["broadcast", "urgent"]


@one_loop
async def test_the_first_error_is_raised_once_all_have_ended(make_pool, tmp_path):
    pool = make_pool(size=3)
    with pytest.raises(KeyError, match="1"):
        await pool.broadcast(lambda: {0: None}[worker_info().index])
    assert (pool.stats().completed, pool.stats().failed) == (1, 2)
    with pytest.raises(SerializationError):
        await pool.broadcast(tasks.echo, (item for item in ()))
    with pytest.raises(TypeError, match="partial"):
        await pool.broadcast(tasks.echo, value=1)
    with pytest.raises(TaskTimeoutError):
        await pool.broadcast(tasks.poll_cancel, tasks.Gate(tmp_path), timeout=0.05)


@one_loop
async def test_a_crash_raises_and_the_replacement_does_not_repeat_the_task(make_pool, tmp_path):
    pool, log = make_pool(size=2), tmp_path / "log"
    with pytest.raises(WorkerCrashError, match="code 3"):
        await pool.broadcast(lambda: tasks.step(log, "ran", None, worker_info().index * 3 or None))
    assert await pool.broadcast(os.getpid) == pids(pool)
    assert lines(log) == ["ran", "ran"]


@one_loop
async def test_a_worker_that_dies_first_is_left_out(make_pool, tmp_path):
    pool = make_pool(size=2)
    await pool.ready()
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        (busy,) = recorder.of("task:started")
        broadcast = await calls.start(lambda: pool.broadcast(tasks.echo, "ran"))
        await recorder.wait("task:finished")
        os.kill(busy.pid, signal.SIGKILL)
        assert await broadcast == {1 - busy.worker: "ran"}
    assert recorder.of("task:finished", task="support.tasks.echo", outcome="cancelled")


@one_loop
async def test_a_retiring_worker_runs_only_a_broadcast_that_came_first(make_pool, tmp_path):
    pool = make_pool(initializer=load, initargs=["old"])
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        running = await calls.hold()
        earlier = await calls.start(lambda: pool.broadcast(tasks.state))
        await recorder.wait("task:queued", 2)
        restart = await calls.start(lambda: pool.restart(initargs=["new"]))
        await recorder.wait("worker:respawned")
        assert await pool.broadcast(tasks.state) == {0: "new"}
        running.gate.open()
        assert await earlier == {0: "old"}
        await restart


@pytest.mark.parametrize("how", ["cancel", "abort", "destroy"])
async def test_it_can_be_stopped_while_it_waits(make_pool, tmp_path, how):
    pool, log = make_pool(), tmp_path / "log"
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        running = await calls.hold()
        broadcast = await calls.start(lambda: pool.broadcast(tasks.note, log, "ran"))
        queued = await recorder.wait("task:queued", 2)
        if how == "cancel":
            await broadcast.cancel()
        else:
            pool.abort(queued.task_id) if how == "abort" else await pool.destroy()
            with pytest.raises(TaskAbortedError if how == "abort" else PoolClosedError):
                await broadcast
        running.gate.open()
        await pool.close()
    assert lines(log) == []


@one_loop
async def test_it_starts_no_worker_and_reports_that_none_can_start(make_pool):
    assert await make_pool(min_size=0).broadcast(os.getpid) == {}
    with pytest.raises(WorkerCrashError, match="the model is missing"):
        await make_pool(initializer=load, initargs=["bad"], max_restarts=0).broadcast(os.getpid)


@one_loop
async def test_it_refuses_to_wait_for_the_callers_own_stream(make_pool):
    pool = make_pool()
    async with pool.stream(lambda: (yield from iter(int, 1))):
        with pytest.raises(RuntimeError, match="outside the stream's block"):
            await pool.broadcast(os.getpid)


def test_an_executor_blocks_and_passes_on_its_callers_labels(launcher):
    with Executor(2, launcher=launcher) as executor, glasspool.labels(job=7):
        assert executor.broadcast(lambda: task_info().labels["job"]) == {0: "7", 1: "7"}
        with executor.stream(lambda: (yield from iter(int, 1))) as items:
            next(items)
            with pytest.raises(RuntimeError, match="outside the stream's block"):
                executor.broadcast(os.getpid)


def test_an_executor_can_be_called_from_another_kind_of_event_loop():
    async def call():
        return executor.broadcast(tasks.echo, 1)

    with Executor(1) as executor:
        assert anyio.run(call, backend="trio") == {0: 1}
