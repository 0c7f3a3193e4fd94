"""Short tasks are handed to busy workers ahead of time, and nothing may show it.

Each test teaches the pool that `step` is tiny, then lets one run of it block with more behind.
"""

import functools
import os
import random

import pytest

from glasspool import (
    PoolClosedError,
    QueueFullError,
    QueueWaitError,
    SharedBuffer,
    TaskTimeoutError,
    WorkerCrashError,
    move,
)
from support import tasks
from support.calls import assert_books_balance, calls_to, lines, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio

LABELS = list("abcde")


@pytest.fixture(autouse=True)
def always_ahead(timing):
    """A slow run would soon stop or undo the handing ahead, and leave little here to test."""
    timing.ahead_work = 600
    timing.short_task = 600


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def gate(tmp_path):
    return tasks.Gate(tmp_path)


@pytest.fixture
def warm_pool(make_pool):
    async def make(**options):
        pool = make_pool(**options)
        await pool.ready()
        for _ in range(5):
            await pool.run(tasks.step)
        return pool

    return make


async def block(calls, log, gate, exit_code=None, **options):
    """A step that waits at the gate, and the steps behind it."""
    first = await calls.run(tasks.step, None, None, gate, exit_code, **options)
    behind = [await calls.run(tasks.step, log, label) for label in LABELS]
    await until(lambda: gate.is_reached() or first.done)
    return first, behind


def sent_tasks(pool):
    return pool._core.driver.scheduler.fleet.slots[0].tasks


async def results(pending):
    return [await call for call in pending]


@pytest.mark.local_only
async def test_a_worker_goes_on_to_short_tasks_while_the_loop_is_away(warm_pool, log, gate):
    async with calls_to(await warm_pool()) as calls:
        _, behind = await block(calls, log, gate)
        await calls.pool.stacks()
        gate.open()
        while lines(log) != LABELS:
            os.sched_yield()
        assert await results(behind) == LABELS


@pytest.mark.local_only
@pytest.mark.parametrize("size", [20_000, 200_000])
async def test_medium_arguments_go_ahead_too_and_survive_being_taken_back(warm_pool, gate, size):
    pool = await warm_pool(kill_timeout=0)
    values = [random.randbytes(size) for _ in range(5)]
    async with calls_to(pool) as calls:
        first = await calls.run(tasks.step, None, None, gate)
        behind = [await calls.run(tasks.step, None, value) for value in values]
        await until(lambda: gate.is_reached() and len(sent_tasks(pool)) == 6)
        await behind.pop().cancel()
        await until(lambda: len(sent_tasks(pool)) == 5)
        gate.open()
        await first
        assert await results(behind) == values[:-1]
    assert pool.stats().restarts == 0


@pytest.mark.local_only
async def test_a_moved_buffer_stays_with_its_caller_while_its_task_waits(warm_pool, gate, timing):
    pool, buffer = await warm_pool(), SharedBuffer(16)
    timing.ahead_work = 0.5
    async with calls_to(pool) as calls:
        first = await calls.run(tasks.step, None, None, gate)
        waiting = await calls.run(tasks.step, None, move(buffer))
        await until(gate.is_reached)
        await pool.stacks()
        await waiting.cancel()
        gate.open()
        await first
    assert bytes(buffer.view) == bytes(16)


async def test_they_count_as_queued_and_start_in_order(warm_pool, log, gate):
    pool = await warm_pool(max_queue=len(LABELS))
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        _, behind = await block(calls, log, gate)
        assert (pool.stats().running, pool.stats().queued) == (1, len(LABELS))
        assert len(recorder.of("task:started")) == 1
        with pytest.raises(QueueFullError):
            await pool.run(tasks.step)
        gate.open()
        assert await results(behind) == lines(log) == LABELS
    first, *rest = recorder.of("task:finished", outcome="ok")
    assert [e.task_id for e in recorder.of("task:started")] == [e.task_id for e in (first, *rest)]
    assert rest[-1].wait > 0


async def test_cancelling_one_drops_it_and_harms_nothing(warm_pool, log, gate):
    pool = await warm_pool(kill_timeout=0)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        first, behind = await block(calls, log, gate)
        await behind.pop(2).cancel()
        gate.open()
        await first
        assert await results(behind) == lines(log) == list("abde")
    assert recorder.of("task:finished", outcome="cancelled", worker=None)
    assert pool.stats().restarts == 0


async def test_higher_priority_overtakes_them(warm_pool, log, gate):
    async with calls_to(await warm_pool()) as calls:
        _, behind = await block(calls, log, gate)
        urgent = await calls.run(tasks.step, log, "urgent", priority=1)
        gate.open()
        await results([urgent, *behind])
    assert lines(log) == ["urgent", *LABELS]


async def test_a_worker_that_comes_free_takes_them(warm_pool, log, gate, tmp_path):
    async with calls_to(await warm_pool(size=2), tmp_path) as calls:
        other = await calls.hold(functools.partial(tasks.step, None, None))
        first, behind = await block(calls, log, gate)
        other.gate.open()
        assert sorted(await results(behind)) == sorted(lines(log)) == LABELS
        assert not first.done


async def test_a_crash_in_front_does_not_fail_them(warm_pool, log, gate):
    pool = await warm_pool()
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        first, behind = await block(calls, log, gate, exit_code=1)
        gate.open()
        with pytest.raises(WorkerCrashError):
            await first
        assert await results(behind) == lines(log) == LABELS
    assert recorder.of("worker:crash")[0].tasks == ("support.tasks.step",)
    assert len(recorder.of("task:started")) == 1 + len(LABELS)


async def test_a_crash_among_them_fails_that_one_alone(warm_pool, log, gate):
    async with calls_to(await warm_pool()) as calls:
        _, before = await block(calls, log, gate)
        crashing = await calls.run(tasks.step, log, "crash", None, 1)
        after = await calls.run(tasks.step, log, "after")
        gate.open()
        with pytest.raises(WorkerCrashError):
            await crashing
        assert await results([*before, after]) == [*LABELS, "after"]
    assert lines(log) == [*LABELS, "crash", "after"]


@pytest.mark.parametrize("how", ["timeout", "cancel"])
async def test_a_kill_in_front_does_not_fail_them(warm_pool, log, gate, how):
    async with calls_to(await warm_pool(kill_timeout=0)) as calls:
        first, behind = await block(calls, log, gate, timeout=0.1 if how == "timeout" else None)
        if how == "cancel":
            await first.cancel()
        else:
            with pytest.raises(TaskTimeoutError):
                await first
        assert await results(behind) == lines(log) == LABELS


async def test_their_timeout_starts_when_they_do(warm_pool, gate):
    pool = await warm_pool()
    async with calls_to(pool) as calls:
        await calls.run(tasks.step, None, None, gate)
        behind = await calls.run(tasks.step, None, "in time", timeout=0.2)
        await until(lambda: (pool.stats().workers[0].running_for or 0) > 0.25)
        gate.open()
        assert await behind == "in time"


async def test_they_leave_unrun_after_max_queue_wait(warm_pool, log, gate):
    pool = await warm_pool(max_queue_wait=0.1)
    async with calls_to(pool) as calls:
        first, behind = await block(calls, log, gate)
        for call in behind:
            with pytest.raises(QueueWaitError):
                await call
        gate.open()
        await first
    await pool.run(tasks.step, log, "later")
    assert lines(log) == ["later"]


async def test_destroying_runs_none_of_them(warm_pool, log, gate):
    pool = await warm_pool()
    async with calls_to(pool) as calls:
        _, behind = await block(calls, log, gate)
        await pool.destroy()
        for call in behind:
            with pytest.raises(PoolClosedError):
                await call
    assert lines(log) == []


async def test_a_seeded_storm_runs_each_task_at_most_once(make_pool, log, monkeypatch):
    monkeypatch.undo()
    pool = make_pool(size=2, kill_timeout=60, max_tasks_per_worker=150)
    recorder, chance = Recorder(pool), random.Random(3)
    await pool.ready()
    async with calls_to(pool) as calls:
        pending, cancelled = [], set()
        for number in range(500):
            pending.append(await calls.run(tasks.step, log, number, priority=chance.randrange(3)))
            if chance.random() < 0.2:
                cancelled.add(victim := max(0, number - chance.randrange(10)))
                await pending[victim].cancel()
        wanted = sorted(set(range(500)) - cancelled)
        assert [await pending[number] for number in wanted] == wanted
        await pool.close()
    ran = [int(number) for number in lines(log)]
    assert set(wanted) <= set(ran)
    assert len(set(ran)) == len(ran) <= len(recorder.of("task:started"))
    assert_books_balance(recorder, pool.stats())
