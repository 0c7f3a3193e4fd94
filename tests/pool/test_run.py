"""The forms that a task can take."""

import functools
import math
import os
import sys
import threading

import pytest

import glasspool
from glasspool import UnknownTaskError
from support import tasks
from support.calls import calls_to, one_loop
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def test_a_task_runs_in_another_process_that_is_reused(make_pool):
    pool = make_pool()
    assert await pool.run(os.getpid) == await pool.run(os.getpid) != os.getpid()


async def test_every_kind_of_callable_runs(make_pool):
    pool = make_pool()
    offset = 10

    def closure(x):
        return x + offset

    async def async_closure(x):
        return x - offset

    assert await pool.run(tasks.add, 1, 2) == 3
    assert await pool.run(tasks.add_later, 1, 2) == 3
    assert await pool.run(math.factorial, 5) == 120
    assert await pool.run(str.upper, "a") == "A"
    assert await pool.run(lambda x: x * 2, 4) == 8
    assert await pool.run(closure, 1) == 11
    assert await pool.run(async_closure, 1) == -9
    assert await pool.run(functools.partial(tasks.multiply, b=5), 3) == 15
    assert await pool.run(functools.partial(tasks.add_later, b=5), 3) == 8
    assert await pool.run(tasks.Point(2).plus, 3) == 5
    assert await pool.run(tasks.Point(2), 3) == 6
    assert (await pool.run(tasks.Point, 7)).x == 7


@one_loop
async def test_a_closure_carries_its_current_values(make_pool):
    pool = make_pool()
    for number in range(3):
        assert await pool.run(lambda: number) == number  # noqa: B023
        assert await pool.run(lambda default=number: default) == number


@one_loop
async def test_functions_and_local_classes_cross_as_arguments_and_results(make_pool):
    pool = make_pool()

    class Local:
        marker = "sent"

    def alter(instance):
        type(instance).marker = "altered"
        return instance

    assert (await pool.run(lambda f: lambda x: f(x) + 1, lambda x: x * 2))(5) == 11
    assert type(await pool.run(alter, Local())) is Local
    assert Local.marker == "sent"


async def test_registered_names_run(make_pool):
    pool = make_pool("support.tasks")
    assert await pool.run("add", 1, 2) == 3
    assert await pool.run("times", 4) == 8
    assert await pool.run("add_later", 1, 2) == 3


@one_loop
@pytest.mark.local_only
async def test_a_module_given_as_a_file_is_imported_by_workers_alone(make_pool, tmp_path):
    module = tmp_path / "only_in_workers.py"
    module.write_text("import glasspool\n@glasspool.register\ndef where(): return __name__\n")
    assert await make_pool(module).run("where") == "only_in_workers"
    assert "only_in_workers" not in sys.modules


@one_loop
async def test_an_unknown_name_lists_the_known_ones(make_pool):
    pool = make_pool("support.tasks")
    with pytest.raises(UnknownTaskError, match=r"'multiply'.*add, .*times.*module") as caught:
        await pool.run("multiply", 1)
    assert caught.value.name == "multiply"
    assert {"add", "times"} <= set(caught.value.known)
    assert await pool.run("times", 1) == 2


@one_loop
@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (3, {}, "callable or a registered name"),
        (tasks.echo, {"timeout": 0}, "timeout"),
        (tasks.echo, {"timeout": "1"}, "timeout"),
        (tasks.echo, {"priority": 1.5}, "priority"),
        (tasks.echo, {"priority": "high"}, "priority"),
        (tasks.echo, {"value": 1}, "value"),
    ],
)
async def test_a_bad_call_raises_before_anything_starts(make_pool, fn, options, message):
    pool = make_pool()
    with pytest.raises((TypeError, ValueError), match=message):
        await pool.run(fn, **options)
    assert pool.stats().state == "new"


@one_loop
async def test_tasks_are_named_without_their_arguments(make_pool):
    pool = make_pool("support.tasks")
    recorder = Recorder(pool)
    for fn in (tasks.echo, "echo", functools.partial(tasks.add, 1), tasks.Point(1), abs):
        await pool.run(fn, 1)
    assert [event.task for event in recorder.of("task:finished")] == [
        "support.tasks.echo",
        "echo",
        "support.tasks.add",
        "support.tasks.Point",
        "builtins.abs",
    ]


async def test_concurrent_callers_each_get_their_own_result(make_pool):
    async with calls_to(make_pool(size=2)) as calls:
        pending = [await calls.run(tasks.multiply, number) for number in range(200)]
        assert [await call for call in pending] == list(range(0, 400, 2))


async def test_a_slow_task_holds_up_nothing_while_a_worker_is_free(make_pool, tmp_path):
    pool = make_pool(size=2)
    async with calls_to(pool, tmp_path) as calls:
        slow = await calls.hold()
        pids = {await pool.run(os.getpid) for _ in range(10)}
        slow.gate.open()
        assert len(pids) == 1
        assert await slow not in pids


@pytest.mark.parametrize("fn", [tasks.hold, tasks.hold_async])
async def test_concurrency_runs_that_many_tasks_in_one_worker(make_pool, tmp_path, fn):
    pool = make_pool(concurrency=3)
    async with calls_to(pool, tmp_path) as calls:
        held = [await calls.hold(fn) for _ in range(3)]
        fourth = await calls.run(os.getpid)
        assert (pool.stats().running, pool.stats().queued, pool.stats().busy) == (3, 1, 1)
        held[1].gate.open()
        pid = await fourth
        for call in held:
            call.gate.open()
            assert await call == pid


@one_loop
async def test_a_task_goes_to_the_least_busy_worker(make_pool, tmp_path):
    pool = make_pool(size=2, concurrency=4)
    recorder = Recorder(pool)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        for _ in range(4):
            await calls.hold()
        workers = [event.worker for event in recorder.of("task:started")]
        assert sorted(workers[:2]) == sorted(workers[2:]) == [0, 1]


@one_loop
async def test_async_tasks_of_a_worker_share_one_event_loop(make_pool):
    async def loop_id():
        import asyncio

        return id(asyncio.get_running_loop()), threading.get_ident()

    async with calls_to(make_pool(concurrency=3)) as calls:
        pending = [await calls.run(loop_id) for _ in range(6)]
        assert len({await call for call in pending}) == 1


@one_loop
async def test_worker_functions_know_that_they_are_in_a_worker(make_pool):
    pool = make_pool()
    assert await pool.run(glasspool.is_worker) is True
    assert await pool.run(glasspool.cancelled) is False
    assert await pool.run(tasks.state) is None


def test_worker_functions_let_a_task_be_called_directly():
    def plain():
        pass

    assert glasspool.register(plain) is glasspool.register("another name")(plain) is plain
    assert not glasspool.is_worker()
    assert not glasspool.cancelled()
    assert glasspool.check_cancelled() is None
    with pytest.raises(RuntimeError, match="only inside"):
        glasspool.worker_state()
