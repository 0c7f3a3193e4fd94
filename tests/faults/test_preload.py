"""Modules that are imported once, in the template."""

import logging
import os
import signal
import sys
from pathlib import Path

import pytest
from faults import tasks
from faults.harness import numbers_in, outcome, ways
from faults.programs import source, wait_until_gone

from glasspool import Executor, WorkerCrashError
from glasspool._platform import system

MB = 1 << 20
linux = pytest.mark.skipif(not system.LINUX, reason="only Linux says which pages are shared")


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that workers can import, by default `warm`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda text, name="warm": (tmp_path / f"{name}.py").write_text(source(text))


def ask(executor, expression):
    return executor.run(eval, f"(lambda warm: {expression})(__import__('warm'))", {})


def crash(executor):
    assert executor.submit(os._exit, 1).exception().exit_code == 1


@pytest.mark.parametrize(
    "options",
    [
        {"preload": ["warm"]},
        {"module": "warm", "preload": True},
        {"module": Path("warm.py"), "preload": True},
    ],
    ids=["list", "module", "file"],
)
def test_a_module_is_imported_once_and_the_initializer_runs_in_each_worker(write, options):
    write("""
        import glasspool
        from faults import tasks

        tasks.note("imports")
        print("imported", file=(log := open("log", "a")))
        in_a_worker = glasspool.is_worker()

        @glasspool.register
        def double(n):
            return 2 * n
    """)
    with Executor(2, initializer=tasks.note, initargs=("starts",), **options) as executor:
        executor.ready()
        template = executor.run(os.getppid)
        crash(executor)
        assert executor.run("double", 4) == 8
        assert ask(executor, "warm.in_a_worker")
    assert numbers_in(Path("imports")) == [template]
    assert len(set(numbers_in(Path("starts"))) - {template}) >= 2
    assert Path("log").read_text() == "imported\n"


def test_the_top_level_of_a_guarded_script_runs_once_and_variables_follow(script):
    program = script("""
        import asyncio, os
        from glasspool import Pool

        print("top level")
        FACTOR = 2

        def scale(n):
            return n * FACTOR

        async def main():
            global FACTOR
            async with Pool(size=2, preload="__main__", max_tasks_per_worker=1) as pool:
                print([await pool.run(scale, n) for n in range(3)])
                FACTOR = 10
                print(await pool.run(scale, 1))

        if __name__ == "__main__":
            asyncio.run(main())
    """)
    assert program.finish() == ["top level", "top level", "[0, 2, 4]", "10"]


def test_a_script_with_no_guard_cannot_be_preloaded(script):
    program = script("import glasspool; glasspool.Executor(1, preload='__main__').run(int)")
    program.finish(1, quietly=False)
    assert 'ValueError: preload="__main__" needs a script' in program.err


@pytest.mark.anyio
@ways("plain", "executor")
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("raise KeyError('licence')", "preloading 'warm' raised KeyError: 'licence'"),
        ("import os; os._exit(5)", "exited with code 5 while preloading 'warm'"),
        ("from faults import tasks; tasks.segfault()", "got SIGSEGV while preloading 'warm'"),
        (
            "import threading as t; t.Thread(target=t.Event().wait, name='poller').start()",
            "preloading 'warm' left a thread running (poller)",
        ),
        ("import socket; pair = socket.socketpair()", "preloading 'warm' left a socket open"),
        ("import glasspool; glasspool.Executor(1).run(int)", "while a worker was importing"),
    ],
)
async def test_a_module_that_cannot_be_preloaded_fails_the_start_by_name(
    subject, write, text, shown
):
    write(text)
    with pytest.raises(WorkerCrashError) as caught:
        await subject(size=2, preload=["json", "warm"], max_restarts=0).run(int)
    assert caught.value.cause == "start-failed"
    assert shown in str(caught.value)


def test_a_thread_or_socket_that_has_ended_and_a_native_thread_do_no_harm(write):
    write("""
        import socket, threading, numpy
        (thread := threading.Thread()).start(), thread.join()
        socket.socket(socket.AF_UNIX).close()
        numpy.ones((300, 300)) @ numpy.ones((300, 300))
    """)
    with Executor(1, preload=["warm"], env={"OMP_NUM_THREADS": "2"}) as executor:
        assert ask(executor, "(warm.numpy.ones((300, 300)) @ warm.numpy.ones(300))[0]") == 300


@pytest.mark.anyio
@ways("plain")
async def test_an_import_that_hangs_is_ended_and_shown_and_the_retry_starts_afresh(subject, write):
    write("""
        import os
        from faults import tasks

        if not os.path.exists("tried"):
            tasks.backtrack("tried")
    """)
    pool = subject(size=2, preload=["warm"], start_timeout=1)
    await pool.still_serves()
    assert "# backtracking" in pool.of("worker:crash")[0].stack
    wait_until_gone(numbers_in(Path("tried")))


@pytest.mark.parametrize("portable", ["", "1"])
def test_a_parent_killed_during_a_slow_preload_leaves_nothing(script, write, portable):
    write("from faults import tasks; tasks.launch_own_group('noted', tasks.backtrack, 'noted')")
    text = "import glasspool; glasspool.Executor(1, preload=['warm']).ready()"
    program = script(text, env={"GLASSPOOL_PORTABLE": portable})
    program.wait_for(lambda: len(numbers_in(Path("noted"))) == 2)
    family = program.descendants()
    program.process.kill()
    wait_until_gone(family)


@pytest.mark.anyio
@ways("plain")
async def test_a_killed_template_preloads_again(subject, write):
    write("from faults import tasks; tasks.note('imports')")
    pool = subject(preload=["warm"])
    os.kill(first := await pool.run(os.getppid), signal.SIGKILL)
    await pool.event("worker:crash")
    assert [first, await pool.run(os.getppid)] == numbers_in(Path("imports"))


def test_a_preloaded_module_sees_env_and_python_args_and_its_own_settings_stay(write, tmp_path):
    write("""
        import os, sys
        seen = os.environ["STAGE"], sys.flags.optimize
        sys.setrecursionlimit(4321)
        os.mkdir("own"), os.chdir("own")
    """)
    with Executor(1, preload=["warm"], env={"STAGE": "warm"}, python_args=["-O"]) as executor:
        assert ask(executor, "warm.seen") == ("warm", 1)
        assert executor.run(sys.getrecursionlimit) == 4321
        assert executor.run(os.getcwd) == str(tmp_path / "own")


def test_a_preloaded_module_may_have_gevent_patch_the_template(write):
    pytest.importorskip("gevent")
    write("import gevent.monkey; gevent.monkey.patch_all()")
    with Executor(1, preload=["warm"]) as executor:
        crash(executor)
        assert ask(executor, "warm.gevent.spawn(abs, -1).get()") == 1


GENERATORS = """
    import random, numpy

    {seed}
    held = [random.Random({arg}), numpy.random.default_rng({arg}), numpy.random.RandomState({arg})]

    def draw():
        return [source.random() for source in (random, numpy.random, *held)]
"""
SEEDED = GENERATORS.format(seed="random.seed(1), numpy.random.seed(2)", arg=3)


@pytest.mark.parametrize(
    "text", [SEEDED, GENERATORS.format(seed="", arg="")], ids=["seeded", "unseeded"]
)
def test_no_two_workers_or_pools_replay_a_preloaded_generator(write, text):
    write(text)
    draws = []
    for _ in range(2):
        with Executor(1, preload=["warm"], max_tasks_per_worker=1) as executor:
            draws += [ask(executor, "warm.draw()") for _ in range(3)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [6] * 5


@pytest.mark.parametrize("preload", [False, "multiprocessing", "__main__"])
def test_replacements_do_not_replay_a_seed_at_the_top_of_a_script(script, preload):
    program = script(f"""
        import asyncio, random
        from glasspool import Pool

        random.seed(1)

        def draw():
            return random.random()

        async def main():
            async with Pool(size=1, preload={preload!r}, max_tasks_per_worker=1) as pool:
                print(len({{await pool.run(draw) for _ in range(5)}}))

        if __name__ == "__main__":
            asyncio.run(main())
    """)
    assert program.finish() == ["5"]


def test_a_seeded_run_on_one_worker_repeats_the_run_with_no_pool(script, write):
    write(SEEDED)
    program = script("""
        import glasspool, warm
        print(glasspool.Executor(1, preload=["warm"]).run(warm.draw) == warm.draw())
    """)
    assert program.finish() == ["True"]


@linux
@pytest.mark.anyio
@ways("plain")
@pytest.mark.parametrize(
    "overrun",
    ["warm.more = b'x' * (60 << 20)", "warm.model[::4096] = bytes(len(warm.model) // 4096)"],
    ids=["allocating", "writing-to-shared-pages"],
)
async def test_the_memory_limit_counts_only_a_workers_own(subject, write, overrun):
    write("model = bytearray(b'x') * (100 << 20)")
    pool = subject(preload=["warm"], memory_limit=40 * MB)
    await pool.run(exec, "import warm, time; warm.model.count(0); time.sleep(0.05)", {})
    assert not pool.of("worker:crash")
    error = await outcome(pool.run(exec, f"import warm, time; {overrun}; time.sleep(50)", {}))
    assert error.cause == "memory-limit"


@linux
def test_the_memory_gauge_counts_only_a_workers_own(write):
    from prometheus_client import CollectorRegistry

    from glasspool.telemetry import instrument

    write("model = bytearray(b'x') * (100 << 20)")
    with Executor(1, preload=["warm"]) as executor:
        instrument(executor, registry=(registry := CollectorRegistry()))
        ask(executor, "setattr(warm, 'own', b'x' * (20 << 20))")
        size = registry.get_sample_value("glasspool_worker_memory_max_bytes", {"pool": "default"})
    assert 20 * MB < size < 40 * MB


def test_each_worker_runs_exit_handlers_and_saves_files_but_a_shared_folder_lasts(write):
    write("""
        import atexit, tempfile

        folder, log = tempfile.TemporaryDirectory(), open("log", "a")
        atexit.register(print, "exit", file=log)
    """)
    with Executor(1, preload=["warm"], max_tasks_per_worker=1) as executor:
        folder = Path(ask(executor, "print('task', file=warm.log) or warm.folder.name"))
        assert executor.run(folder.exists)
    assert Path("log").read_text().split()[:3] == ["task", "exit", "exit"]
    assert not folder.exists()


@pytest.mark.parametrize("inside_the_task", [False, True])
def test_slow_replacements_get_one_piece_of_advice(write, caplog, inside_the_task):
    write("import time, slow_part; time.sleep(0.3)")
    write("import time; time.sleep(0.25)", "slow_part")
    with Executor(1, module=None if inside_the_task else "warm") as executor:
        for expected in (0, 1, 1):
            ask(executor, "None")
            advice = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
            assert len(advice) == expected
            crash(executor)
    assert "preload=['warm']" in advice[0]
