"""What workers share with the pool's process: directory, environment, umask and more."""

import concurrent.futures
import contextlib
import contextvars
import gc
import os
import signal
import sys
import weakref
from pathlib import Path

import pytest
from faults import tasks
from faults.harness import numbers_in, outcome, wait_until, ways
from faults.programs import wait_until_gone

from glasspool import Executor
from glasspool._platform import system


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Each has a file `name` that holds its name. The test begins in the first."""
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
        (folder / "name").write_text(folder.name)
    monkeypatch.chdir(folders[0])
    return folders


read_name = Path("name").read_text


@pytest.mark.anyio
async def test_a_relative_path_leads_where_it_does_for_the_caller(subject, folders):
    pool = subject()
    assert await pool.run(read_name) == "first"
    os.chdir(folders[1])
    assert await pool.run(read_name) == "second"
    await outcome(pool.run(os._exit, 1))
    assert await pool.run(read_name) == "second"


def test_a_waiting_task_keeps_the_directory_in_which_it_was_submitted(folders, tmp_path):
    with Executor(1) as executor:
        executor.submit(tasks.wait_for, tmp_path / "go")
        futures = []
        for folder in folders * 3:
            with contextlib.chdir(folder):
                futures.append(executor.submit(read_name))
        (tmp_path / "go").touch()
    assert [future.result() for future in futures] == ["first", "second"] * 3


def test_a_running_task_keeps_its_directory_when_another_comes_from_elsewhere(folders, tmp_path):
    def read_later():
        tasks.hold(tmp_path / "started", tmp_path / "go")
        return read_name()

    with Executor(1, concurrency=2) as executor:
        first = executor.submit(read_later)
        wait_until((tmp_path / "started").exists)
        with contextlib.chdir(folders[1]):
            second = executor.submit(read_name)
        concurrent.futures.wait([second], 0.3)  # Long enough for it to start, if it were let.
        (tmp_path / "go").touch()
    assert [first.result(), second.result()] == ["first", "second"]


def test_a_directory_that_the_initializer_chose_stays(folders, tmp_path):
    with Executor(1, initializer=os.chdir, initargs=("../second",)) as executor:
        assert executor.run(read_name) == "second"
        os.chdir(tmp_path)
        executor.submit(os._exit, 1).exception()
        assert executor.run(read_name) == "second"


def test_a_relative_path_fails_if_the_callers_directory_is_gone(folders, tmp_path):
    with Executor(1) as executor:
        assert executor.run(read_name) == "first"
        (tmp_path / "gone").mkdir()
        os.chdir(tmp_path / "gone")
        (tmp_path / "gone").rmdir()
        with pytest.raises(FileNotFoundError):
            executor.run(read_name)


@pytest.mark.anyio
@ways("plain", "executor")
async def test_a_replacement_has_the_first_workers_environment_and_umask(subject, monkeypatch):
    monkeypatch.setenv("STAGE", "start")
    before = os.umask(0o027)
    try:
        pool = subject()
        await pool.ready()
        monkeypatch.setenv("STAGE", "later")
        os.umask(0)
        await outcome(pool.run(os._exit, 1))
        assert await pool.run(os.getenv, "STAGE") == "start"
        assert await pool.run(os.umask, 0) == 0o027
    finally:
        os.umask(before)


@pytest.mark.parametrize(("env", "count"), [({}, 1), ({"OMP_NUM_THREADS": "3"}, 3)])
def test_polars_and_numba_keep_to_the_workers_share_of_threads(monkeypatch, env, count):
    pytest.importorskip("polars")

    def threads():
        import numba
        import polars

        return polars.thread_pool_size(), numba.config.NUMBA_NUM_THREADS

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(system, "usable_cpus", lambda: 2)
    with Executor(2, min_size=1, env=env) as executor:
        assert executor.run(threads) == (count, count)


def test_the_pools_threads_keep_nothing_of_the_caller_that_started_them():
    class Request:
        pass

    def handle():
        contextvars.ContextVar("request").set(request := Request())
        executor.ready()
        return weakref.ref(request)

    with Executor(1, memory_limit=1 << 40) as executor:
        request = contextvars.Context().run(handle)
        gc.collect()
        assert request() is None


def test_a_worker_that_attached_to_shared_memory_does_not_delete_it(script):
    program = script("""
        from multiprocessing.shared_memory import SharedMemory
        from glasspool import Executor

        def mark(name):
            from multiprocessing import resource_tracker

            block = SharedMemory(name)
            block.buf[0] += 1
            block.close()
            return resource_tracker._resource_tracker._pid  # Of a tracker of its own.

        with Executor(1, max_tasks_per_worker=1) as executor:
            executor.ready()
            block = SharedMemory(create=True, size=16)
            print([executor.run(mark, block.name) for _ in range(2)])
        again = SharedMemory(block.name)
        print(again.buf[0])
        block.unlink()
    """)
    assert program.finish() == ["[None, None]", "2"]


@pytest.mark.parametrize(
    "before",
    [
        "",
        "glasspool._launch.local.process._SHELL = '/no/shell'",
        "resource_tracker.ensure_running()",
    ],
    ids=["plain", "no-shell", "already-tracking"],
)
def test_a_killed_tasks_shared_memory_is_deleted_when_the_program_ends(script, before):
    name = f"glasspool-{os.getpid()}"
    program = script(f"""
        import asyncio, os
        from multiprocessing import resource_tracker
        from multiprocessing.shared_memory import SharedMemory
        import glasspool._launch.local.process

        def crash():
            SharedMemory({name!r}, create=True, size=16)
            os._exit(3)

        {before}
        pool, loop = glasspool.Pool(size=1), asyncio.new_event_loop()
        try:
            loop.run_until_complete(pool.run(crash))
        except glasspool.WorkerCrashError as error:
            print(error.exit_code)
        loop.run_until_complete(pool.run(int))  # The program ends with this worker alive.
    """)
    assert program.finish(quietly=False) == ["3"]
    wait_until(lambda: "1 leaked shared_memory" in program.err)

    def is_deleted():
        import _posixshmem  # SharedMemory would register the block with this process's tracker.

        try:
            os.close(_posixshmem.shm_open(f"/{name}", os.O_RDONLY))
        except FileNotFoundError:
            return True

    wait_until(is_deleted)


def test_a_program_that_has_closed_its_pool_has_no_child_and_its_output_ends(start):
    text = """
import glasspool, psutil
with glasspool.Executor(1) as executor:
    executor.run(int)
print(psutil.Process().children())
"""
    # cat ends only when nothing holds the pipe, and the tracker does until it ends.
    program = start("sh", "-c", '"$0" -c "$1" 2>&1 | cat', sys.executable, text)
    assert program.finish() == ["[]"]


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="it needs Linux's /proc")
def test_a_command_in_a_group_of_its_own_ends_with_a_killed_parent(script, tmp_path):
    program = script("""
        import os
        from faults import tasks
        from glasspool import Executor

        (executor := Executor(1)).run(tasks.launch_own_group, "noted", int)
        os.kill(os.getpid(), 9)
    """)
    program.finish(-signal.SIGKILL)
    wait_until_gone(numbers_in(tmp_path / "noted"))
