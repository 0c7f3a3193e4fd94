"""Cancelling and timing out."""

import asyncio
import os
import time

import anyio
import psutil
import pytest
from faults import pausing

from glasspool import PoolError, TaskTimeoutError, WorkerCrashError
from support import tasks
from support.calls import calls_to, lines, one_loop, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def test_a_cancelled_queued_task_never_runs(make_pool, tmp_path):
    pool = make_pool()
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        await (await calls.run(tasks.step, tmp_path / "log", "ran")).cancel()
        (event,) = recorder.of("task:finished")
        assert (event.outcome, event.worker, pool.stats().queued) == ("cancelled", None, 0)
        held.gate.open()
        assert await pool.run(os.getpid) == await held
    assert lines(tmp_path / "log") == []


@pytest.mark.parametrize("fn", [tasks.spin_until_cancelled, tasks.hold_async])
async def test_a_task_that_stops_when_cancelled_spares_its_worker(make_pool, tmp_path, fn):
    pool = make_pool(kill_timeout=60)
    pid = await pool.run(os.getpid)
    async with calls_to(pool, tmp_path) as calls:
        await (await calls.hold(fn, tmp_path / "log")).cancel()
    assert await pool.run(os.getpid) == pid
    assert lines(tmp_path / "log") == ["cancelled"]
    assert (pool.stats().cancelled, pool.stats().failed) == (1, 0)


@one_loop
async def test_cancelling_an_asyncio_task_raises_in_check_cancelled(make_pool, tmp_path):
    pool = make_pool(kill_timeout=60)
    pid, gate = await pool.run(os.getpid), tasks.Gate(tmp_path)
    call = asyncio.create_task(pool.run(tasks.poll_cancel, gate))
    await until(gate.is_reached)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert await pool.run(os.getpid) == pid


async def test_the_caller_is_released_while_the_task_has_its_grace(make_pool, tmp_path):
    pool = make_pool(kill_timeout=600)
    pid = await pool.run(os.getpid)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        await held.cancel()
        assert (pool.stats().busy, pool.stats().cancelled) == (1, 1)
        held.gate.open()
    assert await pool.run(os.getpid) == pid


@pytest.mark.parametrize("kill_timeout", [0, 0.02])
async def test_a_task_that_ignores_a_cancel_loses_its_worker(make_pool, tmp_path, kill_timeout):
    pool = make_pool(kill_timeout=kill_timeout, backoff=lambda _: 600)
    recorder = Recorder(pool)
    pid = await pool.run(os.getpid)
    async with calls_to(pool, tmp_path) as calls:
        await (await calls.hold()).cancel()
    replacement = await pool.run(os.getpid)
    assert not psutil.pid_exists(pid)
    assert recorder.of("worker:exit", worker=0, pid=pid, reason="cancelled")
    assert recorder.of("worker:respawned", worker=0, pid=replacement, reason="cancelled")
    assert recorder.of("worker:crash") == []


@one_loop
async def test_without_kill_on_cancel_a_task_runs_to_its_end(make_pool, tmp_path):
    pool = make_pool(kill_on_cancel=False, kill_timeout=0)
    pid = await pool.run(os.getpid)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        await held.cancel()
        following = await calls.run(os.getpid)
        await pool.stacks()  # A round trip, in which a kill would have landed.
        held.gate.open()
        assert await following == pid


@one_loop
async def test_without_kill_on_cancel_the_timeout_still_kills(make_pool, tmp_path):
    pool = make_pool(kill_on_cancel=False, kill_timeout=0)
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        await (await calls.hold(timeout=0.3)).cancel()
    assert (await recorder.wait("worker:exit")).reason == "timeout"
    assert len(recorder.of("task:finished")) == 1


async def test_a_timeout_shows_where_the_task_was_and_is_no_crash(make_pool, tmp_path):
    pool = make_pool(timeout=0.1, kill_timeout=0)
    recorder = Recorder(pool)
    pid = await pool.run(os.getpid, timeout=None)
    with pytest.raises(TaskTimeoutError, match=r"tasks\.hold .*timeout=0\.1 s") as caught:
        await pool.run(tasks.hold, tasks.Gate(tmp_path))
    error = caught.value
    assert isinstance(error, TimeoutError)
    assert isinstance(error, PoolError)
    assert error.timeout == 0.1
    assert "in hold\n" in error.stack
    (event,) = recorder.of("worker:timeout", worker=0, pid=pid, task="support.tasks.hold")
    assert (event.timeout, event.stack) == (0.1, error.stack)
    (finished,) = recorder.of("task:finished", task_id=event.task_id, outcome="timeout")
    assert finished.duration >= 0.1
    assert (finished.error.type_name, finished.error.stack) == ("TaskTimeoutError", error.stack)
    assert await pool.run(os.getpid, timeout=None) != pid
    assert recorder.of("worker:exit", pid=pid, reason="timeout")
    assert recorder.of("worker:respawned", reason="timeout")
    assert recorder.of("worker:crash") == []


@one_loop
async def test_a_timeout_shows_the_line_inside_c_code_that_holds_the_gil(make_pool, tmp_path):
    pool = make_pool(kill_timeout=0, initializer=__import__, initargs=("ctypes",))
    with pytest.raises(TaskTimeoutError) as caught:
        await pool.run(tasks.hold_the_gil, tasks.Gate(tmp_path), timeout=0.2)
    assert "in hold_the_gil\n    sleep(600)" in caught.value.stack


async def test_a_task_that_stops_at_its_timeout_spares_its_worker(make_pool, tmp_path):
    pool = make_pool(kill_timeout=60)
    pid = await pool.run(os.getpid)
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.poll_cancel, tasks.Gate(tmp_path), timeout=0.02)
    assert await pool.run(os.getpid) == pid


@one_loop
@pytest.mark.parametrize("timeout", [None, 600])
async def test_a_call_can_lift_or_raise_the_default_timeout(make_pool, timeout):
    pool = make_pool(timeout=0.001)
    await pool.run(time.sleep, 0.05, timeout=timeout)
    assert pool.stats().completed == 1


@one_loop
async def test_start_up_and_queue_wait_are_not_run_time(make_pool):
    pool = make_pool(timeout=0.25, initializer=time.sleep, initargs=(0.3,))
    async with calls_to(pool) as calls:
        first = await calls.run(abs, -1)
        await calls.run(time.sleep, 0.3, timeout=None)
        assert await pool.run(abs, -2) == 2
        assert await first == 1


async def test_a_late_loop_does_not_time_out_a_task_that_finished(make_pool):
    pool = make_pool()
    await pool.run(tasks.echo)
    async with calls_to(pool) as calls:
        call = await calls.run(time.sleep, 0.01, timeout=0.25)
        time.sleep(0.3)
        await call
    assert (pool.stats().completed, pool.stats().failed) == (2, 0)


async def test_a_kill_fails_the_neighbours_in_that_worker(make_pool, tmp_path):
    pool = make_pool(concurrency=2, kill_timeout=0)
    async with calls_to(pool, tmp_path) as calls:
        neighbour = await calls.hold()
        await (await calls.hold()).cancel()
        with pytest.raises(WorkerCrashError, match="concurrency") as caught:
            await neighbour
    assert caught.value.cause == "killed"
    assert await pool.run(tasks.add, 1, 2) == 3


@one_loop
async def test_a_cancel_reaches_only_its_own_task_in_a_worker(make_pool, tmp_path):
    pool = make_pool(concurrency=3, kill_timeout=60)
    async with calls_to(pool, tmp_path) as calls:
        neighbours = [await calls.hold(tasks.poll_cancel), await calls.hold(tasks.hold_async)]
        await (await calls.hold(tasks.spin_until_cancelled, tmp_path / "log")).cancel()
        pid = await pool.run(os.getpid)
        assert lines(tmp_path / "log") == ["cancelled"]
        neighbours[1].gate.open()
        assert await neighbours[1] == pid
        assert not neighbours[0].done


async def test_asking_for_stacks_gives_the_loop_a_turn_though_no_task_runs(make_pool):
    pool, turns = make_pool(), []

    async def take_a_turn():
        turns.append(True)

    await pool.ready()
    async with anyio.create_task_group() as group:
        group.start_soon(take_a_turn)
        for _ in range(3):
            assert await pool.stacks() == {}
        assert turns


@pytest.mark.local_only
@one_loop
async def test_reading_stacks_again_and_again_does_not_harm_a_task(make_pool, tmp_path):
    pool, started, release = make_pool(), tmp_path / "started", tmp_path / "release"
    async with calls_to(pool) as calls:
        call = await calls.run(pausing.call_and_return, started, release)
        await until(started.exists)
        stacks = [await pool.stacks() for _ in range(100)]
        release.touch()
        assert await call == "done"
    assert any("call_and_return" in stack.get(0, "") for stack in stacks)
