"""The process that starts a pool's workers, and what happens when it is stopped or dies."""

import asyncio
import os
import signal
import sys

import psutil
import pytest
from faults import tasks
from faults.harness import background, noted, numbers_in, outcome, until, ways
from faults.programs import wait_until_gone

from glasspool import Executor, WorkerCrashError
from glasspool._platform import system

forks = pytest.mark.skipif(not system.LINUX, reason="elsewhere only preload makes workers forks")


@pytest.mark.anyio
async def test_a_killed_template_costs_only_the_running_task_and_leaves_nothing(subject, tmp_path):
    pool, log = subject(size=2, max_restarts=0), tmp_path / "noted"
    workers, template = await pool.ready() or await pool.idle(), await pool.run(os.getppid)
    async with background(pool.run, tasks.launch_own_group, log, tasks.backtrack, log) as result:
        await noted(log, 2)
        os.kill(template, signal.SIGKILL)
        await until(lambda: result)
    assert isinstance(result[0], WorkerCrashError)
    assert "the pool's template process got SIGKILL" in str(result[0])
    wait_until_gone([template, *workers, *numbers_in(log)])
    await pool.still_serves()
    await pool.idle()
    assert await pool.run(os.getppid) != template


KILL_TEMPLATE = """
import os, time
with open({log!r}, "a") as log:
    log.write("x")
if os.path.getsize({log!r}) <= {times}:
    os.kill({template}, 9)
    time.sleep(60)
"""


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize("times", [2, 100])
def test_a_killed_template_is_no_failed_start_unless_it_keeps_happening(tmp_path, preload, times):
    log, module = tmp_path / "starts", tmp_path / "kills_template.py"
    template = "os.getpid()" if preload else "os.getppid()"
    module.write_text(KILL_TEMPLATE.format(log=str(log), times=times, template=template))
    with Executor(1, module=module, preload=preload, max_restarts=0) as executor:
        error = executor.submit(abs, -1).exception()
    assert (error is None, len(log.read_text())) == ((True, 3) if times == 2 else (False, 4))


@pytest.mark.anyio
@ways("plain")
async def test_a_replacement_is_not_lost_with_a_template_that_died_unnoticed(subject):
    pool = subject(max_restarts=0)
    await outcome(pool.run(os._exit, 1))  # From here on the pool has a spare.
    # The loop is held up, so the pool hears of the worker's death before the template's.
    for pid in await pool.run(os.getpid), await pool.run(os.getppid):
        os.kill(pid, signal.SIGKILL)
        wait_until_gone([pid])
    await pool.still_serves()


@pytest.mark.anyio
@ways("plain")
async def test_a_pool_that_has_replaced_a_worker_has_the_next_one_forked(subject, tmp_path):
    async def spare():
        worker = await pool.run(os.getpid)
        (pid,) = await until(lambda: {child.pid for child in template.children()} - {worker})
        return pid

    pool = subject(initializer=tasks.note, initargs=(tmp_path / "starts",), max_restarts=0)
    template = psutil.Process(await pool.run(os.getppid))
    assert len(template.children()) == 1
    await outcome(pool.run(os._exit, 1))
    assert (first := await spare()) not in numbers_in(tmp_path / "starts")
    await outcome(pool.run(os._exit, 1))
    assert await pool.run(os.getpid) == first
    os.kill(second := await spare(), signal.SIGKILL)
    await until(lambda: not psutil.pid_exists(second))
    await outcome(pool.run(os._exit, 1))
    await pool.still_serves()
    assert len(pool.of("worker:crash")) == 3


@pytest.mark.anyio
@ways("plain", "executor")
async def test_a_stopped_template_still_reports_crashes_and_kills(subject):
    pool = subject(kill_timeout=0)
    template = await pool.run(os.getppid)
    os.kill(template, signal.SIGSTOP)
    assert (await outcome(pool.run(os._exit, 3))).exit_code == 3
    await pool.idle()
    os.kill(template, signal.SIGSTOP)
    assert isinstance(await outcome(pool.run(tasks.backtrack, timeout=0.05)), TimeoutError)
    assert await pool.run(os.getppid) == template


@forks
def test_workers_end_when_the_parent_and_the_template_are_killed_together(script, tmp_path):
    program = script("""
        from faults import tasks
        from glasspool import Executor

        Executor(1).run(tasks.launch, "noted", tasks.backtrack, "noted")
    """)
    program.wait_for(lambda: len(numbers_in(tmp_path / "noted")) == 2)
    family, (template,) = program.descendants(), psutil.Process(program.pid).children()
    template.suspend()
    program.process.kill()
    template.kill()
    wait_until_gone(family)


@pytest.mark.parametrize("has_a_spare", [False, True])
def test_a_replacement_starts_with_the_path_as_it_is_now(tmp_path, monkeypatch, has_a_spare):
    old, late = tmp_path / "old", tmp_path / "late"
    old.mkdir()
    monkeypatch.syspath_prepend(old)
    with Executor(1, initializer=exec, initargs=("import sys; sys.at_start = [*sys.path]",)) as e:
        if has_a_spare:
            e.submit(os._exit, 1).exception()
        assert str(old) in e.run(lambda: sys.at_start)
        sys.path[0] = str(late)
        e.submit(os._exit, 1).exception()
        at_start = e.run(lambda: sys.at_start)
    assert at_start[0] == str(late)
    assert str(old) not in at_start


def test_a_worker_starts_without_the_modules_that_are_slow_to_import():
    with Executor(1, python_args=["-S"]) as executor:
        loaded = executor.run(eval, "set(__import__('sys').modules)", {})
    assert not loaded & {"typing", "dataclasses", "enum", "re", "threading", "psutil"}


def test_importing_the_public_classes_does_not_load_the_engine(script):
    program = script("""
        import sys
        from glasspool import Executor, Pool

        print("glasspool._engine" in sys.modules)
        Pool()
        print("glasspool._engine" in sys.modules)
    """)
    assert program.finish() == ["False", "True"]


@forks
def test_a_replacement_already_has_the_runtime_that_an_async_task_needed():
    probe = "'asyncio' in __import__('sys').modules"
    with Executor(1) as executor:
        assert not executor.run(eval, probe, {})
        executor.run(asyncio.sleep, 0)
        executor.submit(os._exit, 1).exception()
        assert executor.run(eval, probe, {})


@forks
def test_a_scripts_replacements_already_have_asyncio(script):
    program = script("""
        import sys
        HAD_IT = "asyncio" in sys.modules
        import asyncio
        from glasspool import Pool

        def had_it():
            return getattr(sys.modules["__main__"], "HAD" + "_IT")

        async def main():
            async with Pool(size=1, max_tasks_per_worker=1) as pool:
                print(await pool.run(had_it), await pool.run(had_it))

        if __name__ == "__main__":
            asyncio.run(main())
    """)
    assert program.finish() == ["False True"]


@forks
def test_a_replacement_gets_the_imports_of_tracing_from_the_template(script):
    program = script("""
        from opentelemetry.sdk.trace import TracerProvider
        from glasspool import Executor
        from glasspool.telemetry import instrument

        def inherited():
            import gc, sys
            module = vars(sys.modules["opentelemetry.sdk.trace"])
            return not any(obj is module for obj in gc.get_objects())  # The template froze it.

        executor = Executor(1, max_tasks_per_worker=1)
        instrument(executor, tracer_provider=TracerProvider())
        print(executor.run(inherited), executor.run(inherited))
    """)
    assert program.finish() == ["False True"]


@forks
def test_a_scripts_replacements_get_the_pools_own_code_and_still_share_its_tracker(script):
    program = script("""
        import gc, sys
        from glasspool import Executor

        executor = Executor(1, max_tasks_per_worker=1)

        def look():
            module = vars(sys.modules["glasspool._api.pool"])
            tracker = sys.modules["multiprocessing.resource_tracker"]._resource_tracker
            return not any(obj is module for obj in gc.get_objects()), tracker._fd is not None

        if __name__ == "__main__":
            with executor:
                print(*executor.run(look), *executor.run(look))
    """)
    assert program.finish() == ["False True True True"]
