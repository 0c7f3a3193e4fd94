"""Cancels, timeouts and retirement, at the worst moments."""

import asyncio
import itertools
import os
import random

import anyio
import pytest
from faults import tasks
from faults.harness import WAYS, background, gather, noted, numbers_in, outcome, until, ways

from glasspool import TaskTimeoutError, WorkerCrashError
from glasspool._engine.connection import Connection
from glasspool._scheduling.states import AHEAD

pytestmark = pytest.mark.anyio

# A future of an executor cannot be cancelled once it runs.
cancellable = ways("plain", "ahead", "concurrent")


@ways("ahead")
async def test_the_harness_gets_tasks_handed_ahead(subject, monkeypatch):
    pool = subject()
    await pool.ready()
    send, phases = Connection.send, []

    def spy(connection, task, *where):
        if task.args and task.args[0] is tasks.echo:
            phases.append(task.phase)
        send(connection, task, *where)

    monkeypatch.setattr(Connection, "send", spy)
    with anyio.fail_after(60):
        while AHEAD not in phases:
            await pool.still_serves()


async def test_cancelling_tasks_as_they_finish_leaves_the_others_their_results(subject, way):
    pool = subject(size=2, kill_timeout=60)
    await pool.ready()
    numbers, results, chance = iter(range(2000)), {}, random.Random(1)

    async def caller():
        for number in numbers:
            with anyio.move_on_after(chance.uniform(0.0005, 0.004) if number % 2 else None):
                results[number] = await pool.run(tasks.nap, 0.001, number)

    assert not any(await gather(*(caller() for _ in range(6 if way == "concurrent" else 3))))
    assert all(number == result for number, result in results.items())
    assert set(range(0, 2000, 2)) <= set(results) != set(range(2000))
    await pool.idle()
    assert pool.stats().restarts == pool.stats().failed == 0


@cancellable
async def test_the_task_after_a_polite_stop_is_neither_flagged_nor_killed(subject, tmp_path):
    pool = subject(kill_timeout=1)
    async with background(pool.run, tasks.polite, tmp_path / "started"):
        pid = await noted(tmp_path / "started")
    assert await pool.run(tasks.watch_own_flag, 1.1) == (False, pid)


async def test_the_task_after_a_polite_timeout_is_not_flagged(subject, tmp_path):
    pool = subject(kill_timeout=60)
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.polite, tmp_path / "started", timeout=0.05)
    flagged, _ = await pool.run(tasks.watch_own_flag, 0.05)
    assert not flagged
    await pool.idle()


async def test_queued_and_running_tasks_can_be_cancelled_in_every_order(subject, way, tmp_path):
    pool = subject(kill_timeout=60)
    await pool.ready()
    count = 4 if way == "concurrent" else 3
    for round, order in enumerate(itertools.permutations(range(count))):
        started, release = tmp_path / f"started{round}", tmp_path / f"release{round}"
        scopes = [anyio.CancelScope() for _ in order]

        async def call(scope, *args):
            with scope:
                await pool.run(tasks.polite, *args)

        async with anyio.create_task_group() as group:
            for scope in scopes:
                group.start_soon(call, scope, started, release)
            await noted(started)
            for index in order:
                scopes[index].cancel()
                await anyio.lowlevel.checkpoint()
        if way == "executor":
            release.touch()
        await pool.idle()
    await pool.still_serves()
    assert pool.stats().restarts == pool.stats().failed == 0


async def cancel_after_turns(turns, fn, native):
    """Cancels `fn` after that many turns of the loop, by a cancel scope or as asyncio does."""
    if native:
        task = asyncio.ensure_future(fn())
        for _ in range(turns):
            await asyncio.sleep(0)
        while not task.done():
            task.cancel()
            await asyncio.sleep(0)
        assert task.cancelled() or not task.exception()
        return
    async with anyio.create_task_group() as group:
        group.start_soon(fn)
        for _ in range(turns):
            await anyio.lowlevel.checkpoint()
        group.cancel_scope.cancel()


@cancellable
@pytest.mark.parametrize("method", ["run", "ready", "close", "enter"])
async def test_a_cancel_at_any_await_leaves_a_pool_that_works(subject, way, method):
    made = subject(kill_timeout=60)
    pool = made.pool

    async def enter():
        async with pool:
            await pool.run(int)

    fn = {"run": lambda: pool.run(int), "ready": pool.ready, "close": pool.close, "enter": enter}
    for turns in (0, 1, 2, 3, 5, 50):
        if method == "ready":
            await pool.destroy()
        elif method != "enter":
            await pool.ready()
        await cancel_after_turns(turns, fn[method], native=way == "ahead")
    await pool.ready()
    await made.still_serves()
    await made.idle()
    assert pool.stats().failed == 0


@cancellable
async def test_cancelling_a_close_that_waits_for_a_task_ends_the_worker(subject, tmp_path):
    pool = subject()
    async with background(pool.run, tasks.hold, tmp_path / "started") as result:
        await noted(tmp_path / "started")
        async with background(pool.close):
            await until(lambda: pool.stats().state == "closing")
        await until(lambda: result)
    assert type(result[0]).__name__ == "PoolClosedError"
    assert pool.stats().state == "closed"


@ways("plain", "executor")
@pytest.mark.parametrize("by", ["module", "argument"])
async def test_a_slow_import_is_not_run_time(subject, tmp_path, monkeypatch, by):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(0.45)")
    monkeypatch.syspath_prepend(tmp_path)
    pool = subject("slow_to_import" if by == "module" else None, timeout=0.3)
    argument = tasks.LoadsAs(__import__, "slow_to_import")
    assert await pool.run(bool, argument)
    with pytest.raises(WorkerCrashError):
        await pool.run(os._exit, 1, timeout=None)
    assert await pool.run(bool, argument)


@pytest.mark.parametrize(
    ("way", "task", "line"),
    [
        *((way, tasks.swallow_everything, "# swallowing") for way in WAYS),
        *((way, tasks.backtrack, "# backtracking") for way in WAYS),
        ("ahead", tasks.deadlock, "# deadlocked"),
        ("plain", tasks.swallow_cancellation, "# swallowing"),
        ("concurrent", tasks.swallow_cancellation, "# swallowing"),
        ("concurrent", tasks.block_the_loop, "# blocking"),
    ],
)
async def test_a_task_that_will_not_stop_is_killed_and_its_line_shown(subject, task, line):
    pool = subject(kill_timeout=0.02)
    # Its imports come first, so that a short limit finds it at the line.
    await pool.run(tasks.filled_async, 0, 0)
    with pytest.raises(TaskTimeoutError) as caught:
        await pool.run(task, timeout=0.2)
    assert line in caught.value.stack
    await pool.event("worker:exit", reason="timeout")
    await pool.still_serves()
    assert not pool.of("worker:crash")


@ways("concurrent")
async def test_neighbours_of_a_killed_task_are_told_why(subject, tmp_path):
    pool = subject(kill_timeout=0.02)
    async with background(pool.run, tasks.hold, tmp_path / "started") as neighbour:
        await noted(tmp_path / "started")
        with pytest.raises(TaskTimeoutError):
            await pool.run(tasks.deadlock, timeout=0.05)
        await until(lambda: neighbour)
    assert neighbour[0].cause == "killed"


@pytest.mark.parametrize(
    ("way", "closing"), [("plain", False), ("ahead", False), *((way, True) for way in WAYS)]
)
async def test_a_backlog_outlasts_workers_that_retire(subject, tmp_path, closing):
    pool = subject(size=2, max_tasks_per_worker=15)
    await pool.ready()
    log, before = tmp_path / "log", len(pool.of("task:queued"))
    calls = [pool.run(tasks.note, log, number) for number in range(60)]
    async with background(gather, *calls) as results:
        if closing:
            await until(lambda: len(pool.of("task:queued")) >= before + 60)
            await pool.close()
        await until(lambda: results)
    assert results == [[None] * 60]
    assert sorted(numbers_in(log)) == list(range(60))
    assert pool.of("worker:exit", reason="max-tasks")
    pids = [event.pid for event in pool.of("task:finished")]
    assert max(map(pids.count, pids)) <= 15


@ways("plain", "concurrent")
async def test_a_cancel_is_not_lost_while_the_task_handles_its_own_timeout(subject, tmp_path):
    async def tidy_up_slowly(started):
        try:
            async with asyncio.timeout(0):
                try:
                    await asyncio.sleep(60)
                finally:
                    tasks.note(started)
                    await asyncio.sleep(600)
        except TimeoutError:
            await asyncio.sleep(600)

    pool = subject(kill_timeout=600)
    async with background(pool.run, tidy_up_slowly, tmp_path / "started"):
        pid = await noted(tmp_path / "started")
    assert await pool.idle() == [pid]
    assert await outcome(pool.run(os.getpid)) == pid


@ways("plain", "concurrent")
async def test_the_workers_own_import_of_asyncio_is_not_run_time(subject):
    pool = subject(initializer=tasks.slow_down_import, initargs=("asyncio", 1.1))
    assert await pool.run(tasks.filled_async, 1, 1, timeout=1) == b"\1"
