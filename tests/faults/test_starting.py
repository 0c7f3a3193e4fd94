"""Workers that cannot start."""

import os
import sys

import pytest
from faults import tasks
from faults.harness import background, gather, numbers_in, outcome, until, ways
from faults.programs import wait_until_gone

from glasspool import WorkerCrashError

pytestmark = pytest.mark.anyio

cold = ways("plain", "executor")


@pytest.fixture
def prompt_revival(timing):
    timing.revive_every = 0


@cold
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("import a_missing_dependency", "No module named 'a_missing_dependency'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit('no licence key')", "no licence key"),
        ("import os; os._exit(5)", "exited with code 5"),
        ("from faults import tasks; tasks.segfault()", "SIGSEGV"),
    ],
)
async def test_a_failed_import_shows_its_real_error(subject, tmp_path, text, shown):
    (tmp_path / "broken.py").write_text(text)
    pool = subject(tmp_path / "broken.py", max_restarts=0)
    for error in await gather(pool.ready(), pool.run(int), pool.run(int)):
        assert isinstance(error, WorkerCrashError)
        assert error.cause == "start-failed"
        assert shown in str(error)


@ways("plain", "concurrent", "executor")
async def test_retries_back_off_and_then_calls_fail_at_once(subject, tmp_path):
    blocker, log = tmp_path / "blocker", tmp_path / "log"
    blocker.touch()
    pool = subject(initializer=tasks.start_unless, initargs=(blocker, log), max_restarts=2)
    with pytest.raises(WorkerCrashError, match="the model server is down") as caught:
        await pool.run(int)
    assert "in start_unless" in caught.value.stack
    crashes = pool.of("worker:crash")
    assert [event.delay for event in crashes] == [0, 0.2, None]
    assert crashes[2].time - crashes[1].time >= 0.19
    with pytest.raises(WorkerCrashError, match="the model server is down"):
        await pool.run(int)
    assert len(numbers_in(log)) == 3


@cold
async def test_an_initializer_that_hangs_is_ended_and_its_line_shown(subject):
    pool = subject(initializer=tasks.backtrack, start_timeout=1, max_restarts=0)
    with pytest.raises(WorkerCrashError, match="start_timeout=1 s") as caught:
        await pool.run(int)
    assert "# backtracking" in caught.value.stack


@cold
async def test_closing_does_not_wait_for_an_initializer_that_hangs(subject, tmp_path):
    started = tmp_path / "started"
    pool = subject(initializer=tasks.hold, initargs=(started,), start_timeout=None, kill_timeout=0)
    async with background(pool.ready) as result:
        await until(started.exists)
        await pool.close()
        await until(lambda: result)
    assert type(result[0]).__name__ == "PoolClosedError"


@ways("plain", "concurrent", "executor")
async def test_a_pool_whose_replacements_fail_heals_afterwards(subject, tmp_path, prompt_revival):
    blocker = tmp_path / "blocker"
    pool = subject(initializer=tasks.start_unless, initargs=(blocker,), max_restarts=1)
    await pool.ready()
    blocker.touch()
    await outcome(pool.run(os._exit, 1))
    for error in await gather(*(pool.run(int) for _ in range(5))):
        assert "the model server is down" in str(error)
    await until(lambda: pool.stats().dead)
    blocker.unlink()
    await pool.still_serves()


@cold
async def test_one_dead_slot_leaves_the_rest_serving(subject, tmp_path):
    blocker = tmp_path / "blocker"
    pool = subject(size=2, initializer=tasks.start_unless, initargs=(blocker,), max_restarts=0)
    await pool.ready()
    blocker.touch()
    await outcome(pool.run(os._exit, 1))
    await pool.event("worker:dead")
    assert await gather(*(pool.run(tasks.echo, n) for n in range(5))) == list(range(5))


@cold
async def test_a_wrong_interpreter_is_named_and_can_be_mended(subject, tmp_path, prompt_revival):
    python = tmp_path / "python"
    pool = subject(python=python, max_restarts=0)
    with pytest.raises(WorkerCrashError, match=f"No such file.*{python}"):
        await pool.run(int)
    python.write_text("#!/bin/sh\nexit 42\n")
    with pytest.raises(WorkerCrashError, match=f"Permission denied.*{python}"):
        await pool.run(int)
    python.chmod(0o755)
    with pytest.raises(WorkerCrashError, match="code 42"):
        await pool.run(int)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    await pool.still_serves()


@cold
@pytest.mark.parametrize("start", ["Executor(1).run(int)", "asyncio.run(Pool(size=1).ready())"])
async def test_a_module_that_starts_a_pool_on_import_gets_one_error(subject, tmp_path, start):
    log = tmp_path / "log"
    (tmp_path / "eager.py").write_text(
        "import asyncio\nfrom faults import tasks\nfrom glasspool import Executor, Pool\n"
        f"tasks.note({str(log)!r})\n{start}"
    )
    with pytest.raises(WorkerCrashError, match="while a worker was importing"):
        await subject(tmp_path / "eager.py", max_restarts=0).ready()
    assert len(numbers_in(log)) == 1


@ways("plain", "concurrent")
async def test_a_task_whose_module_starts_a_pool_fails_alone(subject, tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text("import glasspool; glasspool.Executor(1).run(int)")
    monkeypatch.syspath_prepend(tmp_path)
    pool = subject()
    error = await outcome(pool.run(tasks.LoadsAs(__import__, "eager")))
    assert "while a worker was importing" in str(error)
    await pool.still_serves()


def test_a_lack_of_descriptors_is_named_at_any_step_and_then_passes(script):
    program = script("""
        import asyncio, contextlib, os, resource
        from glasspool import Pool, WorkerCrashError

        async def main():
            pool = Pool(size=1, max_restarts=0)
            async with pool:
                await pool.run(int)
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
            hogs, failures = [], 0
            with contextlib.suppress(OSError):
                while True:
                    hogs.append(os.dup(0))
            while True:
                try:
                    async with pool:
                        print(await pool.run(abs, -1), failures > 10)
                        break
                except WorkerCrashError as error:
                    assert "Too many open files" in str(error), error
                    failures += 1
                    os.close(hogs.pop())
            print(len([os.dup(0) for _ in range(failures)]) == failures)

        asyncio.run(main())
    """)
    assert program.finish() == ["1 True", "True"]


def test_a_crash_with_no_descriptor_to_spare_keeps_its_cause_and_leaves_no_command(
    script, tmp_path
):
    program = script("""
        import asyncio, contextlib, os, resource
        from faults import tasks
        from glasspool import Pool, WorkerCrashError

        async def main():
            async with Pool(size=1) as pool:
                await pool.run(tasks.launch_own_group, "noted", int)
                resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
                with contextlib.suppress(OSError):
                    while True:
                        os.dup(0)
                try:
                    await pool.run(os._exit, 3)
                except WorkerCrashError as error:
                    print(error.cause, error.exit_code)

        asyncio.run(main())
    """)
    assert program.finish() == ["exit 3"]
    wait_until_gone(numbers_in(tmp_path / "noted"))
