import os
import signal
import subprocess
import sys

import anyio
import pytest

from glasspool import TaskTimeoutError, WorkerCrashError
from glasspool.dask import DaskLauncher
from support import tasks
from support.calls import assert_books_balance, calls_to, lines, until
from support.dask_nodes import frozen, is_gone, node_of, pid_of, workers_by_node
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def test_a_node_killed_under_load_fails_only_its_tasks_and_capacity_returns(
    cluster, client, make_pool, tmp_path
):
    cluster.add(2, 2)
    pool, log = make_pool(size=4), tmp_path / "log"
    recorder = Recorder(pool)
    numbers, succeeded, failures = iter(range(10**9)), [], []
    enough = anyio.Event()

    async def keep_calling():
        while not enough.is_set():
            number = next(numbers)
            try:
                assert await pool.run(tasks.step, log, number) == number
                succeeded.append(str(number))
            except WorkerCrashError as error:
                failures.append(error.cause)

    def is_spread():
        return sorted(workers_by_node(pool).values()) == [2, 2]

    async with pool, calls_to(pool, tmp_path) as calls:
        assert is_spread()
        held = await calls.hold(tasks.hold)
        held_pid = recorder.of("task:started")[0].pid
        victim = node_of(held_pid)
        doomed = {w.pid for w in pool.stats().workers if node_of(w.pid) == victim}
        callers = [await calls.start(keep_calling) for _ in range(12)]
        await until(lambda: len(succeeded) > 50)
        os.kill(victim, signal.SIGKILL)
        with pytest.raises(WorkerCrashError, match=r"its Dask node \S+ was lost") as caught:
            await held
        await recorder.wait("worker:respawned", 2)
        # The nanny restarts the node, and slots move back to it.
        await until(is_spread)
        enough.set()
        for caller in callers:
            await caller
        assert victim not in workers_by_node(pool)

    assert caught.value.cause == "node-lost"
    assert failures in ([], ["node-lost"])
    assert {event.pid for event in recorder.of("task:finished", outcome="crash")} <= doomed
    assert {event.pid for event in recorder.of("worker:crash", cause="node-lost")} == doomed
    ran = lines(log)
    assert len(ran) == len(set(ran))
    assert set(succeeded) <= set(ran)
    assert_books_balance(recorder, pool.stats())
    await until(lambda: all(map(is_gone, doomed)))


async def test_tasks_wait_for_the_only_node_to_restart(cluster, make_pool):
    cluster.add(1)
    pool = make_pool(max_restarts=1)
    recorder = Recorder(pool)
    before = await pool.run(tasks.owner_pid)
    os.kill(before, signal.SIGKILL)
    await recorder.wait("worker:crash", cause="node-lost")
    assert await pool.run(tasks.owner_pid) != before


async def test_a_frozen_node_is_lost_and_a_task_that_never_left_runs_elsewhere(
    cluster, client, make_pool, tmp_path
):
    cluster.add(1, 1)
    pool = make_pool(concurrency=2, launcher=DaskLauncher(client, node_timeout=3))
    await pool.ready()
    worker, node = await pool.run(os.getpid), await pool.run(tasks.owner_pid)
    async with calls_to(pool) as calls, frozen(node):
        # More than a node is sent before it answers, so the second call stays here.
        sent = await calls.run(len, bytes(4 << 20))
        unsent = await calls.run(tasks.owner_pid)
        with pytest.raises(WorkerCrashError, match="silent for node_timeout=3 s") as caught:
            await sent
        assert caught.value.cause == "node-lost"
        assert await unsent != node
    await until(lambda: is_gone(worker))


async def test_a_timeout_releases_its_caller_though_the_node_is_frozen(
    cluster, make_pool, tmp_path
):
    cluster.add(1)
    pool = make_pool()
    recorder = Recorder(pool)
    async with frozen(await pool.run(tasks.owner_pid)):
        with pytest.raises(TaskTimeoutError):
            await pool.run(tasks.hold, tasks.Gate(tmp_path), timeout=0.05)
    assert await pool.run(tasks.add, 1, 2) == 3
    assert not recorder.of("worker:crash")


async def test_a_task_that_its_dying_worker_never_took_runs_on_the_next(cluster, make_pool):
    cluster.add(1)
    pool = make_pool()
    first = await pool.run(os.getpid)
    async with calls_to(pool) as calls, frozen(first):
        call = await calls.run(os.getpid)
        os.kill(first, signal.SIGKILL)
        assert await call != first


async def test_tasks_that_hang_or_crash_leave_the_dask_worker_serving(
    cluster, client, make_pool, tmp_path
):
    (address,) = cluster.add(1)
    node, pool = pid_of(client, address), make_pool(kill_timeout=0)
    with pytest.raises(WorkerCrashError, match="SIGSEGV"):
        await pool.run(tasks.segfault)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold(tasks.hold_the_gil)
        assert client.submit(os.getpid).result() == node
    assert await pool.run(tasks.owner_pid) == node


async def test_closing_the_client_ends_its_workers_and_later_calls_say_why(
    cluster, client, make_pool, tmp_path
):
    cluster.add(1)
    pool = make_pool(max_restarts=0)
    worker = await pool.run(os.getpid)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold(tasks.hold_the_gil)
        client.close()
        with pytest.raises(WorkerCrashError, match="its Dask client was closed"):
            await held
    with pytest.raises(WorkerCrashError, match="the Dask client is closed"):
        await pool.run(os.getpid)
    await until(lambda: is_gone(worker))


OWNER = """
import os, sys
from distributed import Client
from glasspool import Executor
from glasspool.dask import DaskLauncher

executor = Executor(1, launcher=DaskLauncher(Client(sys.argv[1])))
worker = executor.run(os.getpid)
if os.fork():
    print(worker, flush=True)
sys.stdin.read()
os._exit(0)
"""


async def test_workers_end_when_their_owner_is_killed_though_its_fork_lives(cluster):
    cluster.add(1)
    command = [sys.executable, "-c", OWNER, cluster.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        worker = int(owner.stdout.readline())
        assert not is_gone(worker)
        owner.kill()
        await until(lambda: is_gone(worker))
