"""Events and their listeners."""

import asyncio
import dataclasses
import json
import os
import random
import subprocess
import sys
import time

import anyio
import pytest

from glasspool import PoolError, TaskCancelled
from glasspool._engine.bus import MAX_BACKLOG
from support import tasks
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def test_one_task_gives_these_events_in_order(make_pool):
    pool = make_pool(name="images")
    recorder, before = Recorder(pool), time.time()
    async with pool:
        await pool.run(time.sleep, 0.01)
        assert recorder.events[-1].name == "task:finished"
        pid = pool.stats().workers[0].pid
    _, ready, queued, started, finished, exited, _ = events = recorder.events
    assert [event.name for event in events] == [
        "pool:started",
        "worker:ready",
        "task:queued",
        "task:started",
        "task:finished",
        "worker:exit",
        "pool:closed",
    ]
    assert all(event.pool == "images" and before <= event.time <= time.time() for event in events)
    assert {(e.worker, e.pid) for e in (ready, started, finished, exited)} == {(0, pid)}
    assert {(e.task, e.task_id) for e in (started, finished)} == {("time.sleep", queued.task_id)}
    assert 0 < ready.startup < time.time() - before
    assert (finished.outcome, finished.error, finished.known) == ("ok", None, True)
    assert 0 <= started.wait == finished.wait
    assert 0.01 <= finished.duration < time.time() - before
    with pytest.raises(dataclasses.FrozenInstanceError):
        finished.outcome = "error"


@one_loop
async def test_wait_run_time_and_cpu_time_are_told_apart(make_pool):
    def burn():
        end = time.process_time() + 0.03
        while time.process_time() < end:
            pass

    pool = make_pool()
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        await calls.run(burn)
        await pool.run(time.sleep, 0.1)
    burnt, slept = recorder.of("task:finished")
    assert slept.wait >= burnt.duration >= 0.029
    assert burnt.cpu >= 0.03
    assert slept.cpu < 0.1 <= slept.duration


@one_loop
async def test_events_hold_plain_data_and_no_payload(make_pool):
    pool = make_pool("support.tasks")
    recorder = Recorder(pool)
    await pool.run("echo", "secret")
    with pytest.raises(TypeError):
        await pool.run("add", "secret", 1)
    with pytest.raises(PoolError):
        await pool.run("anything")
    assert "secret" not in json.dumps([dataclasses.asdict(event) for event in recorder.events])
    _, failed, unknown = recorder.of("task:finished")
    assert (failed.outcome, failed.known, failed.error.type_name) == ("error", True, "TypeError")
    assert "concatenate" in failed.error.message
    assert "in add\n" in failed.error.stack
    assert (unknown.known, unknown.error.type_name) == (False, "UnknownTaskError")


@pytest.mark.parametrize("options", [{}, {"concurrency": 2, "max_tasks_per_worker": 25}])
async def test_the_books_balance_after_every_kind_of_end(make_pool, tmp_path, options):
    pool = make_pool(size=2, max_queue=30, kill_timeout=0.02, **options)
    recorder, chance = Recorder(pool), random.Random(7)
    async with calls_to(pool, tmp_path) as calls:
        pending = [await calls.run(os._exit, 1), await calls.run(time.sleep, 600, timeout=0.02)]
        for _ in range(150):
            fn = chance.choice([tasks.echo, tasks.echo, tasks.fail, tasks.Unpicklable()])
            pending.append(await calls.run(fn, priority=chance.randrange(2)))
            if chance.random() < 0.2:
                await chance.choice(pending[2:] or pending).cancel()
            if pool.stats().rejected and not pool.stats().completed:
                await until(lambda: pool.stats().completed)
        await pool.close()
    finished = recorder.of("task:finished")
    assert len(finished) == len(pending)
    assert {event.outcome for event in finished} >= {"ok", "error", "crash", "cancelled"}
    assert_books_balance(recorder, pool.stats())
    for task_id in {event.task_id for event in finished}:
        names = [e.name for e in recorder.events if getattr(e, "task_id", None) == task_id]
        assert names[-1] == "task:finished"
        assert len(set(names)) == len(names)


async def test_a_cancelled_caller_resumes_after_its_finished_event(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    with anyio.move_on_after(0.001):
        try:
            await pool.run(time.sleep, 600)
        finally:
            seen = recorder.of("task:finished")
    assert [event.outcome for event in seen] == ["cancelled"]


@one_loop
async def test_listeners_run_in_order_until_they_unsubscribe(make_pool):
    pool, seen = make_pool(), []
    unsubscribe = pool.on("task:finished", lambda _: seen.append("first"))
    pool.on("*", lambda event: event.name == "task:finished" and seen.append("all"))

    @pool.on("task:finished")
    def last(event):
        seen.append("last")

    await pool.run(tasks.echo)
    unsubscribe()
    unsubscribe()
    await pool.run(tasks.echo)
    last(None)
    assert seen == ["first", "all", "last", "all", "last", "last"]


@one_loop
async def test_a_bad_subscription_raises(make_pool):
    pool = make_pool()
    for listener in ((), (print,)):
        with pytest.raises(ValueError, match=r"'worker:crashed'.*worker:crash,"):
            pool.on("worker:crashed", *listener)
    with pytest.raises(TypeError, match="callable"):
        pool.on("worker:crash", "print")


@one_loop
async def test_listeners_see_the_state_after_the_change(make_pool):
    pool, seen = make_pool(), {}
    pool.on("*", lambda event: seen.setdefault(event.name, pool.stats()))
    async with pool:
        await pool.run(tasks.echo)
    assert seen["pool:started"].state == "starting"
    assert seen["worker:ready"].ready == 1
    assert seen["task:started"].running == 1
    assert (seen["task:finished"].completed, seen["task:finished"].running) == (1, 0)
    assert seen["worker:exit"].ready == 0
    assert seen["pool:closed"].state == "closed"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_listener_that_raises_is_logged_and_stays(make_pool, caplog, is_async):
    kinds = [ValueError, SystemExit, TaskCancelled, KeyError]
    pool, remaining = make_pool(), kinds.copy()

    def broken(event):
        raise remaining.pop(0)

    async def broken_async(event):
        broken(event)

    pool.on("task:finished", broken_async if is_async else broken)
    recorder = Recorder(pool)
    async with pool:
        assert [await pool.run(tasks.echo, kind) for kind in kinds] == kinds
    assert len(recorder.of("task:finished")) == 4
    assert [r.exc_info[0] for r in caplog.records if r.name == "glasspool"] == kinds


@one_loop
async def test_a_listener_that_awaits_something_cancelled_misses_no_events(make_pool, caplog):
    pool, seen, proceed = make_pool(), [], asyncio.get_running_loop().create_future()

    @pool.on("task:finished")
    async def listener(event):
        seen.append(event)
        await proceed

    async with pool:
        for _ in range(3):
            await pool.run(tasks.echo)
        proceed.cancel()
    assert len(seen) == caplog.text.count("listener of pool") == 3


async def test_an_async_listener_may_run_tasks_and_close_the_pool(make_pool):
    pool, results = make_pool(), []

    @pool.on("worker:ready")
    async def use(event):
        results.append(await pool.run(tasks.add, 1, 2))
        await pool.close()
        await anyio.sleep(0)
        results.append(pool.stats().state)

    await pool.run(tasks.echo)
    await until(lambda: len(results) == 2)
    assert results == [3, "closed"]


async def test_a_stuck_async_listener_has_a_bounded_backlog_and_delays_nothing(make_pool):
    pool, seen, proceed = make_pool(), [], anyio.Event()

    @pool.on("*")
    async def stuck(event):
        await proceed.wait()
        seen.append(event)

    recorder = Recorder(pool)
    while len(recorder.events) < MAX_BACKLOG + 50:
        await pool.run(tasks.echo)
    proceed.set()
    await until(lambda: len(seen) > MAX_BACKLOG)
    assert seen == recorder.events[: MAX_BACKLOG + 1]


async def test_closing_lets_async_listeners_see_the_last_event(make_pool):
    pool, seen = make_pool(), []

    @pool.on("pool:closed")
    async def slow(event):
        await anyio.sleep(0.01)
        seen.append(event.name)

    async with pool:
        pass
    assert seen == ["pool:closed"]


@one_loop
async def test_a_quick_async_listener_loses_nothing_of_a_large_burst(make_pool):
    pool, seen = make_pool(max_queue=None), []

    @pool.on("task:queued")
    async def note(event):
        seen.append(event.task_id)

    async with pool:
        await asyncio.gather(*(pool.run(abs, n) for n in range(3 * MAX_BACKLOG)))
    assert len(seen) == 3 * MAX_BACKLOG


def test_a_programs_own_event_classes_are_not_the_pools():
    program = """
from glasspool.events import Event
class Unnamed(Event): pass
class Named(Event): name = "mine"
from glasspool import Pool
Pool().on("mine", print)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ValueError: There is no event 'mine'" in done.stderr
