"""`restart` replaces workers one at a time, and leaves the old settings if it does not succeed."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import anyio
import psutil
import pytest

from glasspool import Executor, PoolClosedError, SerializationError, WorkerCrashError
from support import tasks
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.control_tasks import from_each_worker, hold_and_report, load
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


@pytest.fixture
async def pool(make_pool):
    pool = make_pool(size=2, initializer=load, initargs=["old"])
    await pool.ready()
    return pool


def permits(folder, count):
    folder.mkdir()
    for number in range(count):
        tasks.touch(folder / str(number))
    return folder


async def restart_up_to_a_gate(calls, folder):
    gate = tasks.Gate(folder)
    restart = await calls.start(lambda: calls.pool.restart(initargs=["new", gate]))
    await until(gate.is_reached)
    return restart, gate


async def assert_every_worker_has(model, calls):
    assert await from_each_worker(calls) == [model] * calls.pool.size
    with pytest.raises(WorkerCrashError):
        await calls.pool.run(os._exit, 1)
    assert await from_each_worker(calls) == [model] * calls.pool.size


async def test_each_new_worker_is_ready_before_the_old_one_exits(pool, tmp_path):
    recorder = Recorder(pool)
    await pool.restart(initargs=["new"])
    steps = "worker:ready", "worker:respawned", "worker:exit"
    assert [(e.name, e.worker) for e in recorder.events] == [(s, i) for i in (0, 1) for s in steps]
    assert {e.reason for e in recorder.events if e.name != "worker:ready"} == {"restart"}
    async with calls_to(pool, tmp_path) as calls:
        await assert_every_worker_has("new", calls)
    await pool.close()
    await pool.ready()
    assert await pool.run(tasks.state) == "new"


@one_loop
async def test_no_call_fails_under_load(make_pool):
    pool = make_pool(size=2, initializer=load, initargs=["old"])
    recorder, seen, enough = Recorder(pool), set(), anyio.Event()

    async def keep_calling():
        while not enough.is_set():
            seen.add(await pool.run(tasks.state))

    async with calls_to(pool) as calls:
        callers = [await calls.start(keep_calling) for _ in range(8)]
        await until(lambda: seen)
        await pool.restart(initargs=["new"])
        assert await pool.map(lambda _: tasks.state(), range(8)) == ["new"] * 8
        enough.set()
        for caller in callers:
            await caller
    await pool.close()
    assert pool.stats().failed == pool.stats().cancelled == 0
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_the_old_workers_all_serve_while_a_new_one_loads(pool, tmp_path):
    async with calls_to(pool, tmp_path) as calls:
        restart, gate = await restart_up_to_a_gate(calls, tmp_path)
        assert await from_each_worker(calls) == ["old", "old"]
        assert (pool.stats().state, pool.stats().target, pool.stats().ready) == ("running", 2, 2)
        gate.open()
        await restart


@one_loop
async def test_a_running_task_finishes_and_its_worker_goes_last(pool, tmp_path):
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        running = await calls.hold(hold_and_report)
        restart = await calls.start(lambda: pool.restart(initargs=["new"]))
        await recorder.wait("worker:ready", 2)
        assert await from_each_worker(calls) == ["new", "new"]
        assert not restart.done
        running.gate.open()
        assert await running == "old"
        await restart


@one_loop
async def test_a_reader_can_restart_in_the_middle_of_its_stream(make_pool):
    pool = make_pool(initializer=load, initargs=["old"])
    async with pool.stream(lambda: (yield from itertools.count())) as items:
        assert await anext(items) == 0
        await pool.restart(initargs=["new"])
        assert await pool.run(tasks.state) == "new"
        assert await anext(items) == 1


@one_loop
@pytest.mark.parametrize("preload", [False, True])
async def test_new_workers_run_the_code_now_on_disk(make_pool, tmp_path, preload):
    file, source = tmp_path / "service.py", "import glasspool\nglasspool.register('v')(lambda: {})"
    file.write_text(source.format(1))
    pool = make_pool(file, preload=preload)
    assert await pool.run("v") == 1
    file.write_text(source.format(22))
    await pool.restart()
    assert await pool.run("v") == 22
    file.write_text("import")
    with pytest.raises(WorkerCrashError, match="SyntaxError"):
        await pool.restart()
    assert await pool.run("v") == 22


@one_loop
@pytest.mark.local_only
async def test_restarts_leave_no_process_behind(pool):
    before = len(psutil.Process().children(recursive=True))
    await pool.restart()
    with pytest.raises(WorkerCrashError):
        await pool.restart(initargs=["bad"])
    await until(lambda: len(psutil.Process().children(recursive=True)) == before)


async def test_a_bad_start_raises_and_touches_no_worker(pool, tmp_path):
    workers, recorder = pool.stats().workers, Recorder(pool)
    with pytest.raises(WorkerCrashError, match=r"old settings.*the model is missing") as caught:
        await pool.restart(initargs=["bad"])
    assert caught.value.cause == "start-failed" and "in load" in caught.value.stack
    assert pool.stats().workers == workers
    assert [(e.name, e.will_respawn) for e in recorder.events] == [("worker:crash", False)]
    async with calls_to(pool, tmp_path) as calls:
        await assert_every_worker_has("old", calls)


@one_loop
async def test_a_failure_half_way_puts_the_old_settings_back(pool, tmp_path):
    with pytest.raises(WorkerCrashError, match="IndexError"):
        await pool.restart(initargs=["new", None, permits(tmp_path / "permits", 1)])
    async with calls_to(pool, tmp_path) as calls:
        await assert_every_worker_has("old", calls)


@one_loop
async def test_no_worker_keeps_new_settings_even_if_the_old_ones_fail_too(make_pool, tmp_path):
    old, new = permits(tmp_path / "old", 2), permits(tmp_path / "new", 1)
    pool = make_pool(size=2, initializer=load, initargs=["old", None, old], max_restarts=0)
    await pool.ready()
    recorder = Recorder(pool)
    with pytest.raises(WorkerCrashError):
        await pool.restart(initargs=["new", None, new])
    await recorder.wait("worker:dead")
    assert await pool.run(tasks.state) == "old"
    assert pool.stats().ready == 1


async def test_a_cancelled_restart_is_undone(pool, tmp_path):
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        running = await calls.hold()
        restart = await calls.start(lambda: pool.restart(initargs=["new"]))
        await recorder.wait("worker:ready", 2)
        await restart.cancel()
        await recorder.wait("worker:exit", 3)
        running.gate.open()
        await running
        await assert_every_worker_has("old", calls)


@one_loop
async def test_cancelling_ends_a_new_worker_that_is_still_loading(pool, tmp_path):
    workers, recorder = pool.stats().workers, Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        restart, _ = await restart_up_to_a_gate(calls, tmp_path)
        await restart.cancel()
        await recorder.wait("worker:exit", reason="restart")
    assert pool.stats().workers == workers


async def test_restarts_run_in_the_order_of_their_calls(pool, tmp_path):
    async with calls_to(pool, tmp_path) as calls:
        first, gate = await restart_up_to_a_gate(calls, tmp_path)
        dropped = await calls.start(lambda: pool.restart(initargs=["dropped"]))
        second = await calls.start(lambda: pool.restart(initargs=["newer"]))
        third = await calls.start(pool.restart)
        await dropped.cancel()
        gate.open()
        for restart in first, second, third:
            await restart
        assert await from_each_worker(calls) == ["newer", "newer"]
    assert pool.stats().restarts == 6


@pytest.mark.parametrize("how", ["close", "destroy"])
async def test_a_close_in_the_middle_fails_the_restart(pool, tmp_path, how):
    async with calls_to(pool, tmp_path) as calls:
        first, _ = await restart_up_to_a_gate(calls, tmp_path)
        second = await calls.start(pool.restart)
        await getattr(pool, how)()
        for restart in first, second, pool.restart():
            with pytest.raises(PoolClosedError):
                await restart
    await pool.ready()
    assert await pool.run(tasks.state) == "old"


@one_loop
async def test_a_crash_in_the_middle_does_not_stop_it(pool, tmp_path):
    pids, recorder = [worker.pid for worker in pool.stats().workers], Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        restart, gate = await restart_up_to_a_gate(calls, tmp_path)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        await recorder.wait("worker:crash", 2)
        gate.open()
        await restart
        assert await from_each_worker(calls) == ["new", "new"]


@one_loop
async def test_it_mends_a_pool_whose_workers_could_not_start(make_pool):
    pool = make_pool(initializer=load, initargs=["bad"], max_restarts=0)
    with pytest.raises(WorkerCrashError):
        await pool.ready()
    await pool.restart(initargs=["new"])
    await pool.ready()
    assert (await pool.run(tasks.state), pool.stats().dead) == ("new", 0)


@one_loop
async def test_a_pool_with_no_worker_still_tries_the_settings(make_pool, tmp_path):
    pool = make_pool(size=2, min_size=0, initializer=load, initargs=["old"])
    with pytest.raises(WorkerCrashError):
        await pool.restart(initargs=["bad"])
    await pool.restart(initargs=["new"])
    assert pool.stats().ready == 1
    async with calls_to(pool, tmp_path) as calls:
        assert await from_each_worker(calls) == ["new", "new"]


@one_loop
async def test_bad_initargs_are_refused(pool, make_pool):
    with pytest.raises(TypeError, match="initargs must be a tuple"):
        await pool.restart(initargs="new")
    with pytest.raises(ValueError, match="needs an initializer"):
        await make_pool().restart(initargs=["new"])
    with pytest.raises(SerializationError, match="initializer's"):
        await pool.restart(initargs=[(item for item in ())])
    await pool.restart()
    assert await pool.run(tasks.state) == "old"


NOTEBOOK_STYLE = """
from glasspool import Executor

names = ["first"]

def load(name):
    global names
    names = [*names, name]

with Executor(1, initializer=load, initargs=["old"]) as executor:
    print(executor.run(lambda: names))
    executor.restart(initargs=["new"])
    print(executor.run(lambda: names))
"""


def test_an_initializer_can_still_read_a_global_of_the_script_that_it_assigns(tmp_path):
    (script := tmp_path / "script.py").write_text(NOTEBOOK_STYLE)
    output = subprocess.check_output([sys.executable, script], text=True)
    assert output.splitlines() == ["['first', 'old']", "['first', 'new']"]


def test_an_executor_blocks_until_it_is_done(launcher):
    with Executor(1, initializer=load, initargs=["old"], launcher=launcher) as executor:
        executor.restart(initargs=["new"])
        with pytest.raises(BrokenProcessPool, match="the model is missing"):
            executor.restart(initargs=["bad"])
        assert executor.run(tasks.state) == "new"
    with pytest.raises(PoolClosedError):
        executor.restart()


def test_a_shutdown_fails_the_restart_of_another_thread(tmp_path):
    gate = tasks.Gate(tmp_path)
    with ThreadPoolExecutor(1) as thread, Executor(1, initializer=load, initargs=[0]) as executor:
        restart = thread.submit(executor.restart, initargs=["new", gate])
        anyio.run(until, gate.is_reached)
    assert isinstance(restart.exception(), PoolClosedError)
