"""Tasks with awkward values, and tasks that disturb their own process."""

import asyncio
import contextvars
import os
import signal
import sys
import threading

import anyio
import psutil
import pytest
from faults import tasks
from faults.harness import background, is_gone, noted, outcome, until, ways

import glasspool
from glasspool import RemoteError, SerializationError, TaskTimeoutError, WorkerCrashError

pytestmark = pytest.mark.anyio

variants = ways("ahead", "concurrent", "executor")
both_loops = ways("plain", "concurrent")


@variants
async def test_a_value_that_cannot_cross_fails_only_its_call(subject):
    pool, lock, bomb = subject(), threading.Lock(), tasks.LoadsAs(int, "bomb")
    for call in [
        (lock.acquire,),
        (bomb,),
        (tasks.echo, lock),
        (tasks.echo, bomb),
        (tasks.echo, [bytes(1 << 20), bomb]),
        (threading.Lock,),
        (tasks.LoadsAs, int, "bomb"),
    ]:
        with pytest.raises(SerializationError):
            await pool.run(*call)
    with pytest.raises(RemoteError, match="ValueError"):
        await pool.run(tasks.raise_unpicklable)
    await pool.still_serves()
    assert not pool.stats().restarts


@variants
async def test_odd_exceptions_are_not_mistaken_for_anything_else(subject):
    pool = subject()
    error = await outcome(pool.run(tasks.raise_awkward))
    assert (type(error), error.code, type(error.__cause__)) == (tasks.Awkward, 7, KeyError)
    with pytest.raises(ExceptionGroup):
        await pool.run(tasks.fail, ExceptionGroup("both", [ValueError(), KeyError()]))
    for flow in (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError):
        with pytest.raises(RemoteError, match=flow.__name__):
            await pool.run(tasks.fail, flow())
    assert type(await outcome(pool.run(tasks.fail, TimeoutError()))) is TimeoutError
    assert type(await pool.run(ValueError, "returned")) is ValueError
    assert not pool.of("worker:timeout")
    assert pool.stats().cancelled == pool.stats().restarts == 0


@variants
async def test_large_results_that_are_kept_never_change_or_hold_descriptors(subject):
    pool, me = subject(), psutil.Process()
    await pool.ready()
    before = me.num_fds()
    kept = [memoryview(await pool.run(tasks.filled, n, 100_000))[5:9] for n in range(200)]
    assert me.num_fds() <= before + 2
    await pool.close()
    assert kept == [bytes([n]) * 4 for n in range(200)]


async def test_floods_of_output_all_arrive_and_stdin_is_empty(subject, capfd):
    pool, size = subject(), 3 << 20
    assert await pool.run(tasks.write_everywhere, size) == ("", b"")
    await outcome(pool.run(os._exit, 1))
    await pool.still_serves()
    out, err = capfd.readouterr()
    assert (out.count("o"), err.count("e"), out[size:]) == (size, size, "unfinished line")


async def test_a_worker_outlasts_tasks_that_disturb_it(subject, tmp_path):
    pool = subject()
    pid = await pool.run(os.getpid)
    for statement in [
        "import sys; sys.stdout.close(); sys.stderr = None",
        "import os; os.closerange(0, 3)",
        f"import os; os.mkdir({str(tmp_path)!r} + '/x'); os.chdir({str(tmp_path)!r} + '/x')",
        "import os; os.rmdir(os.getcwd()); os.environ.clear()",
        "import os; os.killpg(0, 15); os.kill(os.getpid(), 2)",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import os; pid = os.fork(); pid and os.waitpid(pid, 0)",
        "import sys; sys.setrecursionlimit(100)",
    ]:
        await pool.run(exec, statement, {})
        assert await pool.run(tasks.filled_async, 1, 100_000) == b"\1" * 100_000
    assert await pool.run(os.getpid) == pid


@pytest.mark.parametrize(
    "statement",
    ["import os; os.closerange(3, 256)", "import os; os.execvp('true', ['true'])"],
    ids=["close", "exec"],
)
async def test_a_task_that_cuts_its_worker_off_is_a_crash(subject, statement):
    pool = subject()
    with pytest.raises(WorkerCrashError):
        await pool.run(exec, statement, {})
    await pool.still_serves()


@ways("plain")
async def test_a_worker_that_lives_on_without_its_pipes_is_killed(subject):
    pool = subject(start_timeout=3)
    with pytest.raises(WorkerCrashError):
        await pool.run(os.execvp, "sleep", ["sleep", "600"])
    await pool.still_serves()


@both_loops
async def test_a_task_that_cannot_be_answered_is_a_crash_and_no_hang(subject):
    pool = subject()
    sabotage = "import glasspool._worker.runner as r; r.flush_output = None"
    with anyio.fail_after(60), pytest.raises(WorkerCrashError):
        await pool.run(exec, sabotage, {})
    await pool.still_serves()


async def test_closing_ends_a_thread_and_a_command_that_were_left(subject, tmp_path, timing):
    timing.exit_grace = 0.3
    pool = subject()
    await pool.run(tasks.launch, tmp_path / "pid", tasks.leave_a_thread)
    command = psutil.Process(await noted(tmp_path / "pid"))
    with anyio.fail_after(30):
        await pool.close()
        await until(lambda: is_gone(command))


@pytest.mark.parametrize("launch", [tasks.launch, tasks.launch_own_group])
async def test_a_command_ends_with_the_task_that_launched_it(subject, tmp_path, launch):
    pool, pids = subject(kill_timeout=0), tmp_path / "pids"
    with pytest.raises(WorkerCrashError):
        await pool.run(launch, pids, os._exit, 1)
    async with background(pool.run, launch, pids, tasks.nap, 0) as result:
        await until(lambda: result)
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.deadlock, timeout=0.02)
    commands = [await noted(pids, 1), await noted(pids, 2)]
    with anyio.fail_after(30):
        await until(lambda: all(map(is_gone, commands)))


@both_loops
async def test_commands_and_forks_of_a_task_can_be_terminated(subject):
    def terminate_both():
        import multiprocessing
        import subprocess

        command = subprocess.Popen(["sleep", "30"])
        command.terminate()
        fork = multiprocessing.get_context("fork").Process(target=tasks.nap, args=(30,))
        fork.start()
        fork.terminate()
        fork.join()
        return command.wait(), fork.exitcode

    assert await subject().run(terminate_both) == (-signal.SIGTERM, -signal.SIGTERM)


@both_loops
async def test_a_fork_of_a_task_keeps_its_exit_code(subject):
    def fork_and_exit():
        if not (child := os.fork()):
            sys.exit(3)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert await subject().run(fork_and_exit) == 3


@both_loops
async def test_the_workers_event_loop_outlasts_its_tasks(subject):
    async def stop_the_loop():
        asyncio.get_running_loop().stop()
        return await asyncio.sleep(0.001, "stopped")

    async def exit_in_a_child_task():
        async def child():
            sys.exit(3)

        await asyncio.create_task(child())

    pool = subject()
    with anyio.fail_after(60):
        assert await pool.run(stop_the_loop) == "stopped"
        with pytest.raises(RemoteError, match="SystemExit"):
            await pool.run(exit_in_a_child_task)
        assert await pool.run(tasks.filled_async, 1, 1) == b"\1"
    assert not pool.stats().restarts


@both_loops
async def test_scopes_of_an_async_generator_can_span_its_yields(subject, tmp_path):
    async def connect(log):
        async with anyio.create_task_group():
            yield "connection"
        tasks.note(log, 2)

    async def count(log):
        variable = contextvars.ContextVar("variable")
        token, task = variable.set("kept"), asyncio.current_task()
        try:
            while True:
                yield variable.get(), asyncio.current_task() is task
        finally:
            variable.reset(token)
            tasks.note(log, 1)

    log = tmp_path / "log"
    pool = subject(initializer=connect, initargs=(log,), kill_timeout=60)
    assert await pool.run(glasspool.worker_state) == "connection"
    async with pool.pool.stream(count, log) as items:
        assert [await anext(items) for _ in range(3)] == [("kept", True)] * 3
    await pool.close()
    assert log.read_text().split() == ["1", "2"]
