"""Exceptions of tasks, and values that cannot cross."""

import asyncio
import concurrent.futures
import dataclasses
import errno
import json
import os
import pickle
import subprocess
import threading
import traceback

import pytest

import glasspool
from glasspool import PoolError, RemoteError, SerializationError
from support import tasks
from support.calls import calls_to, one_loop
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def raised(pool, fn, *args):
    with pytest.raises(Exception) as caught:
        await pool.run(fn, *args)
    return caught.value


def printed(error):
    return "".join(traceback.format_exception(error))


async def test_an_exception_keeps_its_type_and_prints_the_workers_traceback(make_pool):
    pool = make_pool()
    pid = await pool.run(os.getpid)
    error = await raised(pool, tasks.fail, KeyError, "missing", 2)
    assert (type(error), error.args) == (KeyError, ("missing", 2))
    assert "in fail\n    raise kind(*args)" in printed(error)
    assert "_worker" not in printed(error)
    assert await pool.run(os.getpid) == pid


@one_loop
async def test_an_async_task_and_a_wrong_signature_raise_as_usual(make_pool):
    pool = make_pool()
    assert "in add_later\n" in printed(await raised(pool, tasks.add_later, 1, "a"))
    with pytest.raises(TypeError, match="missing 1 required"):
        await pool.run(tasks.add, 1)


@one_loop
async def test_odd_exceptions_keep_their_type_message_and_attributes(make_pool):
    @dataclasses.dataclass
    class Fields(Exception):
        code: int

    class Slots(Exception):
        __slots__ = ("code",)

        def __init__(self):
            self.code = 7

    class Missing(FileNotFoundError):
        def __init__(self, path):
            super().__init__(errno.ENOENT, "gone", path)

    def noted():
        error = ValueError("\udcff")
        error.add_note("a note")
        return error

    pool = make_pool()
    for make, attributes in [
        (lambda: tasks.HttpError(404, url="/x"), "status url"),
        (lambda: Fields(code=3), "code"),
        (Slots, "code"),
        (noted, "__notes__"),
        (lambda: Missing("/x"), "errno filename"),
        (lambda: OSError(errno.EEXIST, "there", "a", None, "b"), "errno filename filename2"),
        (lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), "object reason"),
        (lambda: SyntaxError("bad", ("f.py", 3, 1, "x y")), "filename lineno"),
        (lambda: ImportError("no", name="a", path="b"), "name path"),
        (lambda: json.JSONDecodeError("bad", "{", 1), "pos doc"),
        (lambda: subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode cmd output"),
        (lambda: ValueError(b"x" * 200_000), "args"),
    ]:
        expected, error = make(), await raised(pool, tasks.throw, make)
        assert (type(error), str(error)) == (type(expected), str(expected))
        for name in attributes.split():
            assert getattr(error, name) == getattr(expected, name)


@one_loop
async def test_chains_and_groups_arrive_with_their_tracebacks(make_pool):
    def chained(how):
        try:
            tasks.fail(KeyError, "first")
        except KeyError as first:
            if how == "group":
                inner = ExceptionGroup("inner", [tasks.HttpError(500, url="/")])
                raise ExceptionGroup("outer", [first, inner]) from None
            if how == "cause":
                raise ValueError("second") from first
            raise ValueError("second")  # noqa: B904

    pool = make_pool()
    error = await raised(pool, chained, "cause")
    assert error.__cause__.args == ("first",)
    assert "in fail\n" in printed(error.__cause__)
    error = await raised(pool, chained, "context")
    assert (error.__cause__, type(error.__context__)) == (None, KeyError)
    assert "During handling" in printed(error)
    error = await raised(pool, chained, "group")
    assert (error.message, error.__suppress_context__) == ("outer", True)
    assert "in fail\n" in printed(error.exceptions[0])
    assert error.exceptions[1].exceptions[0].status == 500


@one_loop
async def test_a_chain_that_loops_or_cannot_cross_does_not_hide_the_exception(make_pool):
    def caused_by(make):
        error = KeyError("outer")
        raise error from (make() if make else error)

    pool = make_pool()
    for make in (None, tasks.Unpicklable, tasks.Unloadable):
        error = await raised(pool, caused_by, make)
        assert (type(error), error.args) == (KeyError, ("outer",))


@one_loop
async def test_runaway_recursion_and_a_broken_str_are_ordinary_errors(make_pool):
    def recurse():
        recurse()

    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    pool = make_pool()
    assert type(await raised(pool, recurse)) is RecursionError
    assert type(await raised(pool, tasks.fail, Mute)) is Mute
    assert pool.stats().restarts == 0


async def test_control_flow_exceptions_arrive_as_remote_errors(make_pool):
    pool = make_pool()
    pid = await pool.run(os.getpid)
    for kind in (
        SystemExit,
        KeyboardInterrupt,
        GeneratorExit,
        StopIteration,
        StopAsyncIteration,
        asyncio.CancelledError,
        concurrent.futures.CancelledError,
        glasspool.TaskCancelled,
    ):
        error = await raised(pool, tasks.fail, kind, "why")
        assert (type(error), error.type_name, error.message) == (RemoteError, kind.__name__, "why")
        assert "in fail\n" in error.traceback
        assert "in fail\n" in printed(error)
    assert await pool.run(os.getpid) == pid
    assert (pool.stats().failed, pool.stats().cancelled) == (8, 0)


@one_loop
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_control_flow_in_an_async_task_harms_nothing(make_pool, concurrency):
    async def fail(make):
        raise make()

    pool = make_pool(concurrency=concurrency)
    pid = await pool.run(os.getpid)
    for make in (
        SystemExit,
        KeyboardInterrupt,
        asyncio.CancelledError,
        lambda: BaseExceptionGroup("mixed", [ValueError(), SystemExit()]),
    ):
        error = await raised(pool, fail, make)
        assert (type(error), error.type_name) == (RemoteError, type(make()).__name__)
    assert await pool.run(tasks.add_later, 1, 2) == 3
    assert await pool.run(os.getpid) == pid


@one_loop
async def test_a_tasks_own_timeout_or_pool_error_is_not_the_pools_verdict(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    assert type(await raised(pool, tasks.fail, TimeoutError)) is TimeoutError
    for kind in (glasspool.TaskTimeoutError, glasspool.QueueFullError, glasspool.WorkerCrashError):
        error = await raised(pool, tasks.fail, kind)
        assert (type(error), error.type_name) == (RemoteError, kind.__name__)
    assert [event.outcome for event in recorder.of("task:finished")] == ["error"] * 4


async def test_an_exception_that_is_returned_is_a_result(make_pool):
    pool = make_pool()
    for value in (ValueError("x"), StopIteration(1), SystemExit(2), asyncio.CancelledError("x")):
        result = await pool.run(tasks.echo, value)
        assert (type(result), result.args) == (type(value), value.args)
    assert pool.stats().completed == 4


@one_loop
async def test_an_exception_that_cannot_cross_arrives_as_a_remote_error(make_pool):
    pool = make_pool()
    for make in (tasks.Unpicklable, tasks.Unloadable, lambda: ValueError(threading.Lock())):
        error = await raised(pool, tasks.throw, make)
        assert (type(error), error.type_name) == (RemoteError, type(make()).__name__)
        assert "in throw\n" in error.traceback
    assert pool.stats().restarts == 0


@pytest.mark.parametrize("padding", [0, 3 << 20])
async def test_a_value_that_cannot_cross_fails_only_its_call(make_pool, tmp_path, padding):
    pool = make_pool()
    cases = []
    for bad, why in ((tasks.Unpicklable, "will not pickle"), (tasks.Unloadable, "will not load")):
        cases += [
            ("callable", why, bad(), bytes(padding)),
            ("callable", why, lambda _, held=bad(): held, bytes(padding)),  # noqa: B008
            ("argument", why, tasks.echo, [bytes(padding), bad()]),
            ("result", why, lambda size, bad=bad: [bytes(size), bad()], padding),
        ]
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        pending = [
            (part, why, await calls.run(fn, argument), await calls.run(os.getpid))
            for part, why, fn, argument in cases
        ]
        held.gate.open()
        for part, why, failing, following in pending:
            with pytest.raises(SerializationError, match=f"{part} cannot be .*{why}") as caught:
                await failing
            assert caught.value.part == part
            assert await following == await held
    assert pool.stats().failed == len(cases)


@one_loop
async def test_a_generator_result_and_a_pool_argument_cannot_cross(make_pool):
    pool = make_pool()
    with pytest.raises(SerializationError, match=r"result.*generator"):
        await pool.run(tasks.load_and_clean_up, None)
    with pytest.raises(SerializationError, match=r"argument.*a pool cannot be sent"):
        await pool.run(tasks.echo, pool)


@one_loop
@pytest.mark.local_only
async def test_a_class_that_only_workers_can_import_says_so(make_pool, tmp_path):
    module = tmp_path / "private_classes.py"
    module.write_text(
        "from glasspool import register\n"
        "class Private(Exception): pass\n"
        "register('give')(lambda: Private())\n"
        "@register\n"
        "def throw(): raise Private('why')\n"
    )
    pool = make_pool(module)
    with pytest.raises(SerializationError, match=r"result.*No module named 'private_classes'"):
        await pool.run("give")
    with pytest.raises(RemoteError, match="Private: why"):
        await pool.run("throw")


@pytest.mark.parametrize(
    "error",
    [
        glasspool.QueueFullError("full", retry_after=2),
        glasspool.QueueWaitError("slow", retry_after=3),
        glasspool.TaskTimeoutError("late", timeout=1, stack="here"),
        glasspool.WorkerCrashError("dead", cause="signal", signal="SIGSEGV", stack="here"),
        glasspool.UnknownTaskError("what", name="a", known=("b",)),
        SerializationError("stuck", part="result"),
        RemoteError("Odd", "why", "here"),
        glasspool.PoolClosedError("closed"),
        glasspool.NoPoolError("none"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_the_pools_errors_share_a_base_and_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, PoolError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


async def test_each_failure_of_one_function_has_its_own_line_and_message(make_pool):
    pool = make_pool()
    stacks = []
    pool.on("task:finished", lambda event: stacks.append(event.error.stack))
    for args in (0, 1), (1, 2), (1, 3), (0, 1):
        error = await raised(pool, tasks.divide_and_look_up, *args)
        with pytest.raises(type(error)) as local:
            tasks.divide_and_look_up(*args)
        expected = traceback.format_exception(local.type, local.value, local.tb.tb_next)
        assert stacks[-1] == "".join(expected)
        assert printed(error).endswith("".join(expected[1:]))
