"""`resize` changes the number of workers, and `env` gives each slot its own environment."""

import os

import psutil
import pytest

from glasspool import Executor, PoolClosedError, WorkerCrashError
from support import tasks
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.control_tasks import device, from_each_worker, load
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


def states(pool):
    return [(worker.index, worker.state) for worker in pool.stats().workers]


def one_device_each(index):
    return {"EXAMPLE_DEVICE": f"gpu{index}"}


async def test_it_grows_and_shrinks_and_the_size_outlasts_a_close(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    await pool.ready()
    await pool.resize(3)
    assert states(pool) == [(0, "idle"), (1, "idle"), (2, "idle")]
    assert (pool.size, pool.stats().size, pool.stats().target) == (3, 3, 3)
    await pool.resize(2)
    assert states(pool) == [(0, "idle"), (1, "idle")]
    assert [(e.worker, e.reason) for e in recorder.of("worker:exit")] == [(2, "resize")]
    await pool.close()
    assert_books_balance(recorder, pool.stats())
    with pytest.raises(PoolClosedError):
        await pool.resize(1)
    await pool.ready()
    assert (pool.stats().ready, pool.stats().restarts) == (2, 0)


@one_loop
async def test_new_workers_take_the_tasks_that_wait(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        waiting = await calls.run(tasks.echo, 1)
        resize = await calls.start(lambda: pool.resize(2))
        assert pool.stats().state == "running"
        assert await waiting == 1
        await resize


@one_loop
async def test_a_running_map_comes_to_use_the_new_workers(make_pool, tmp_path):
    pool, gates = make_pool(), [tasks.Gate(tmp_path) for _ in range(6)]
    async with calls_to(pool) as calls:
        await calls.start(lambda: pool.map(tasks.hold, gates))
        await until(gates[0].is_reached)
        await pool.resize(4)
        gates[0].open()
        await until(gates[4].is_reached)


@one_loop
async def test_an_extra_worker_finishes_its_task_and_takes_no_other(make_pool, tmp_path):
    pool = make_pool(size=2)
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        held = [await calls.hold(), await calls.hold()]
        waiting = await calls.run(os.getpid)
        kept, extra = pool.stats().workers
        await pool.resize(1)
        assert (pool.stats().target, pool.stats().busy) == (1, 2)
        for call in held:
            call.gate.open()
        assert {await call for call in held} == {kept.pid, extra.pid}
        assert await waiting == kept.pid
        await recorder.wait("worker:exit", pid=extra.pid, reason="resize")


@one_loop
async def test_min_size_holds_until_another_is_given(make_pool):
    pool = make_pool(size=8, idle_timeout=0)
    recorder = Recorder(pool)
    await pool.resize(2)
    assert len(recorder.of("worker:ready")) == 2 and not recorder.of("worker:exit")
    await pool.resize(2, min_size=1)
    await recorder.wait("worker:exit", reason="idle")
    await pool.resize(1)
    await pool.resize(4)
    assert (pool.size, pool.stats().ready) == (4, 1)
    await pool.resize(4, min_size=2)
    assert pool.stats().ready == 2


@one_loop
async def test_a_bad_size_changes_nothing(make_pool):
    pool = make_pool(env=lambda index: {"EXAMPLE_DEVICE": "ab"[index]})
    await pool.ready()
    before = pool.stats()
    for size, min_size, kind, message in (
        (0, None, ValueError, "size must be at least 1, not 0"),
        (1.5, None, TypeError, "size must be a whole number"),
        (True, None, TypeError, "size must be a whole number"),
        ("2", None, ValueError, 'size must be a whole number or "auto"'),
        (2, 3, ValueError, "min_size must be at most 2, not 3"),
        (3, None, IndexError, "out of range"),
    ):
        with pytest.raises(kind, match=message):
            await pool.resize(size, min_size=min_size)
    assert pool.stats() == before


@one_loop
async def test_it_raises_if_a_new_worker_cannot_start(make_pool, tmp_path):
    pool = make_pool(initializer=tasks.load_only_once, initargs=[tmp_path / "x"], max_restarts=0)
    await pool.ready()
    with pytest.raises(WorkerCrashError, match="FileExistsError"):
        await pool.resize(2)
    assert await pool.run(tasks.echo, 1) == 1
    await pool.resize(1)
    assert states(pool) == [(0, "idle")]


@one_loop
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1)])
async def test_a_resize_during_a_restart_keeps_both(make_pool, tmp_path, before, after):
    pool = make_pool(size=before, initializer=load, initargs=["old"])
    await pool.ready()
    gate = tasks.Gate(tmp_path)
    async with calls_to(pool, tmp_path) as calls:
        restart = await calls.start(lambda: pool.restart(initargs=["new", gate]))
        await until(gate.is_reached)
        await pool.resize(after)
        gate.open()
        await restart
        assert await from_each_worker(calls) == ["new"] * after
    await pool.close()
    await pool.ready()
    assert (pool.size, await pool.run(tasks.state)) == (after, "new")


def test_an_executor_blocks_until_it_is_done(launcher):
    with Executor(1, launcher=launcher) as executor:
        with pytest.raises(ValueError, match="size"):
            executor.resize(0)
        assert executor.stats().state == "new"
        executor.resize(2)
        assert states(executor) == [(0, "idle"), (1, "idle")]


@one_loop
@pytest.mark.parametrize("preload", [False, True])
async def test_each_slot_has_its_own_environment_before_any_import(make_pool, tmp_path, preload):
    asked = []
    pool = make_pool(
        "support.control_tasks",
        size=2,
        preload=preload,
        env=lambda index: asked.append(index) or one_device_each(index),
    )
    async with calls_to(pool, tmp_path) as calls:
        assert sorted(await from_each_worker(calls, device)) == ["gpu0", "gpu1"]
        with pytest.raises(WorkerCrashError):
            await pool.run(os._exit, 1)
        assert sorted(await from_each_worker(calls, device)) == ["gpu0", "gpu1"]
        await pool.restart()
        await pool.resize(3)
        assert sorted(await from_each_worker(calls, device)) == ["gpu0", "gpu1", "gpu2"]
    assert asked == [0, 1, 2]


@one_loop
@pytest.mark.local_only
async def test_shrinking_ends_the_template_of_a_slot_that_is_gone(make_pool):
    pool = make_pool(env=one_device_each)
    await pool.ready()
    before = set(psutil.Process().children(recursive=True))
    await pool.resize(2)
    await pool.resize(1)
    await until(lambda: set(psutil.Process().children(recursive=True)) == before)


@one_loop
async def test_a_temporary_worker_borrows_the_environment_of_a_slot(make_pool, timing):
    timing.held_by_streams, timing.check_interval = 0.01, 0.02
    pool = make_pool(env=one_device_each)
    async with pool.stream(lambda: (yield from iter(int, 1))):
        assert await pool.run(device) == "gpu0"


def test_a_bad_environment_names_its_slot():
    with pytest.raises(TypeError, match=r"env\(1\)\['DEVICE'\] must be a string"):
        Executor(2, env=lambda index: {"DEVICE": index or "0"})
    with pytest.raises(TypeError, match=r"env\(0\) must be a mapping"):
        Executor(1, env=lambda index: None)
