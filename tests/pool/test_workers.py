"""Crashes, restarts, dead slots, recycling, shrinking and growing."""

import os
import signal
import time

import psutil
import pytest

from glasspool import WorkerCrashError
from support import tasks
from support.calls import assert_books_balance, calls_to, lines, one_loop, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio

MIB = 1 << 20


async def test_a_crash_fails_only_its_task_and_refills_at_once(make_pool, tmp_path):
    pool = make_pool(size=2, backoff=lambda _: 600)
    recorder, log = Recorder(pool), tmp_path / "log"
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        neighbour = await calls.hold()
        crashing = await calls.run(tasks.step, log, "ran", None, 3)
        replacement = await pool.run(os.getpid)
        with pytest.raises(WorkerCrashError, match=r"tasks\.step.*code 3") as caught:
            await crashing
        neighbour.gate.open()
        assert await neighbour != replacement
    assert (caught.value.cause, caught.value.exit_code, caught.value.signal) == ("exit", 3, None)
    (crash,) = recorder.of("worker:crash", cause="exit", exit_code=3, signal=None)
    assert crash.tasks == ("support.tasks.step",)
    assert (crash.consecutive, crash.will_respawn, crash.delay) == (1, True, 0)
    assert recorder.of("worker:respawned", worker=crash.worker, pid=replacement, reason="crash")
    (finished,) = recorder.of("task:finished", outcome="crash", worker=crash.worker, pid=crash.pid)
    assert (finished.error.type_name, finished.error.reason) == ("WorkerCrashError", "exit")
    assert lines(log) == ["ran"]
    assert (pool.stats().restarts, pool.stats().failed) == (1, 1)


@one_loop
async def test_a_segfault_shows_its_signal_and_line(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    with pytest.raises(WorkerCrashError, match="SIGSEGV") as caught:
        await pool.run(tasks.segfault)
    error = caught.value
    assert (error.cause, error.exit_code, error.signal) == ("signal", None, "SIGSEGV")
    assert "in segfault\n    ctypes.string_at(0)" in error.stack
    assert recorder.of("worker:crash", cause="signal", signal="SIGSEGV", stack=error.stack)


@one_loop
async def test_crashing_tasks_never_use_up_the_restarts(make_pool):
    pool = make_pool(max_restarts=0, backoff=lambda _: 600)
    for _ in range(3):
        with pytest.raises(WorkerCrashError, match="while running"):
            await pool.run(os._exit, 1)
    assert await pool.run(tasks.add, 1, 2) == 3


@one_loop
async def test_idle_deaths_just_after_ready_are_a_streak(make_pool, timing):
    timing.stable_after = 600
    pool = make_pool()
    recorder = Recorder(pool)
    await pool.ready()
    for count in (1, 2, 3):
        os.kill((await recorder.wait("worker:ready", count)).pid, signal.SIGKILL)
    await recorder.wait("worker:crash", 3)
    crashes = [(e.tasks, e.consecutive, e.delay) for e in recorder.of("worker:crash")]
    assert crashes == [((), 1, 0), ((), 2, 0.2), ((), 3, 0.4)]
    assert pool.stats().workers[0].state == "restarting"


async def test_a_slot_that_cannot_start_backs_off_and_dies(make_pool):
    pool = make_pool(
        initializer=tasks.fail,
        initargs=(LookupError, "no model"),
        max_restarts=2,
        backoff=lambda crashes: crashes / 100,
    )
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        waiting = await calls.run(tasks.echo)
        for call in (pool.ready(), waiting, pool.run(tasks.echo)):
            with pytest.raises(WorkerCrashError, match="LookupError: no model") as caught:
                await call
            assert caught.value.cause == "start-failed"
            assert "in fail\n" in caught.value.stack
    crashes = recorder.of("worker:crash", cause="start-failed", tasks=())
    assert [(e.consecutive, e.will_respawn, e.delay) for e in crashes] == [
        (1, True, 0.01),
        (2, True, 0.02),
        (3, False, None),
    ]
    assert [event.worker for event in recorder.of("worker:dead")] == [0]
    assert (pool.stats().dead, pool.stats().workers[0].state) == (1, "dead")


@one_loop
async def test_a_backoff_that_fails_is_logged_and_the_default_applies(make_pool, caplog):
    pool = make_pool(initializer=tasks.fail, max_restarts=1, backoff=lambda _: None)
    with pytest.raises(WorkerCrashError):
        await pool.ready()
    assert "backoff failed" in caplog.text


@one_loop
async def test_a_dead_slot_gets_one_new_try_when_work_arrives(make_pool, tmp_path, timing):
    (broken := tmp_path / "broken").touch()
    pool = make_pool(initializer=tasks.load_unless, initargs=(broken,), max_restarts=1)
    recorder = Recorder(pool)
    for every, crashes in ((600, 2), (600, 2), (0, 3)):
        timing.revive_every = every
        with pytest.raises(WorkerCrashError, match="the model is missing"):
            await pool.run(tasks.echo)
        assert len(recorder.of("worker:crash")) == crashes
    broken.unlink()
    assert await pool.run(tasks.add, 1, 2) == 3
    assert (pool.stats().dead, pool.stats().ready) == (0, 1)


@one_loop
async def test_living_workers_serve_beside_a_dead_slot(make_pool, tmp_path):
    options = {"initializer": tasks.load_only_once, "initargs": (tmp_path / "taken",)}
    pool = make_pool(size=2, max_restarts=0, **options)
    with pytest.raises(WorkerCrashError, match="FileExistsError"):
        await pool.ready()
    assert await pool.run(tasks.add, 1, 2) == 3
    assert (pool.stats().dead, pool.stats().ready) == (1, 1)


@one_loop
async def test_a_start_that_hangs_ends_at_start_timeout(make_pool):
    pool = make_pool(initializer=time.sleep, initargs=(600,), start_timeout=0.2, max_restarts=0)
    with pytest.raises(WorkerCrashError, match=r"start_timeout=0\.2") as caught:
        await pool.ready()
    assert caught.value.cause == "start-failed"


async def test_a_worker_past_its_memory_limit_is_killed(make_pool, tmp_path):
    pool = make_pool(memory_limit=64 * MIB)
    recorder = Recorder(pool)
    assert await pool.run(tasks.allocate, 8 * MIB) == 8 * MIB
    with pytest.raises(WorkerCrashError, match="memory_limit=67,108,864") as caught:
        await pool.run(tasks.allocate, 96 * MIB, tasks.Gate(tmp_path))
    assert caught.value.cause == "memory-limit"
    assert recorder.of("worker:crash", cause="memory-limit", tasks=("support.tasks.allocate",))
    assert await pool.run(tasks.add, 1, 2) == 3


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_worker_is_replaced_after_exactly_its_task_limit(make_pool, concurrency):
    pool = make_pool(max_tasks_per_worker=4, concurrency=concurrency)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        pending = [await calls.run(os.getpid) for _ in range(10)]
        pids = [await call for call in pending]
    assert pids == [pids[0]] * 4 + [pids[4]] * 4 + [pids[8]] * 2
    await pool.close()
    exits = [(event.pid, event.reason) for event in recorder.of("worker:exit")]
    assert exits == [(pids[0], "max-tasks"), (pids[4], "max-tasks"), (pids[8], "close")]
    assert len(recorder.of("worker:respawned", reason="max-tasks")) == 2
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_recycling_refuses_no_sequential_caller(make_pool):
    pool = make_pool(max_tasks_per_worker=1, max_queue=0)
    assert len({await pool.run(os.getpid) for _ in range(3)}) == 3


async def test_a_pool_grows_on_backlog_and_shrinks_to_its_minimum(make_pool, tmp_path):
    pool = make_pool(size=3, min_size=1, idle_timeout=0.05)
    recorder = Recorder(pool)
    await pool.ready()
    await pool.run(tasks.echo)
    assert len(pool.stats().workers) == 1
    async with calls_to(pool, tmp_path) as calls:
        held = [await calls.hold() for _ in range(3)]
        queued = await calls.run(tasks.echo)
        assert (len(pool.stats().workers), pool.stats().queued) == (3, 1)
        for call in held:
            call.gate.open()
        pids = [await call for call in held]
        await queued
    await recorder.wait("worker:exit", 2, reason="idle")
    survivor = await pool.run(os.getpid)
    assert [pid for pid in pids if psutil.pid_exists(pid)] == [survivor]
    assert (pool.stats().ready, pool.stats().size, pool.stats().restarts) == (1, 3, 0)


async def test_a_pool_with_no_minimum_has_no_workers_while_idle(make_pool):
    pool = make_pool(size=2, min_size=0, idle_timeout=0)
    recorder = Recorder(pool)
    await pool.ready()
    assert (pool.stats().state, pool.stats().workers) == ("running", ())
    for count in (1, 2):
        pid = await pool.run(os.getpid)
        assert (await recorder.wait("worker:exit", count, reason="idle")).pid == pid
        assert pool.stats().workers == ()


@one_loop
async def test_a_task_that_arrives_as_the_last_worker_leaves_is_served(make_pool, tmp_path):
    def leave_slowly(gate):
        yield
        tasks.hold(gate)

    gate = tasks.Gate(tmp_path)
    pool = make_pool(min_size=0, idle_timeout=0, initializer=leave_slowly, initargs=(gate,))
    first = await pool.run(os.getpid)
    await until(gate.is_reached)
    assert pool.stats().workers[0].state == "stopping"
    async with calls_to(pool) as calls:
        second = await calls.run(os.getpid)
        gate.open()
        assert await second != first


@one_loop
async def test_a_trickle_of_work_lets_spare_workers_go(make_pool, tmp_path):
    pool = make_pool(size=2, min_size=1, idle_timeout=0.1)
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        for call in [await calls.hold(), await calls.hold()]:
            call.gate.open()
            await call
    while not recorder.of("worker:exit", reason="idle"):
        await pool.run(time.sleep, 0.005)
    assert pool.stats().ready == 1
