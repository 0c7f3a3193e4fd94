"""The pool's own process is signalled, killed, or simply ends."""

import os
import signal

import pytest
from faults.harness import numbers_in
from faults.programs import LOOPS, unshared, wait_until_gone

IMPORTS = """
    import anyio, os, signal, sys, threading, time
    from faults import tasks
    from glasspool import Executor, Pool
"""

each_loop = pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)

STATES = """
    idle, busy = Executor(1), Executor(1, concurrency=2)
    starting = Executor(1, initializer=tasks.backtrack, initargs=("noted",))
    starting.submit(int)
    idle.run(tasks.launch, "noted", int)
    busy.submit(tasks.launch, "noted", tasks.backtrack, "noted")
    {afterwards}
    tasks.note("noted")
    time.sleep(600)
"""


@pytest.mark.parametrize("portable", ["", "1"])
def test_workers_and_their_commands_end_with_a_killed_parent(script, tmp_path, portable):
    program = script(IMPORTS, STATES.format(afterwards=""), env={"GLASSPOOL_PORTABLE": portable})
    program.wait_for(lambda: len(numbers_in(tmp_path / "noted")) == 5)
    family = program.descendants()
    assert len(family) >= 5
    program.process.kill()
    wait_until_gone(family)


def test_a_fork_that_outlives_the_parent_keeps_no_worker_alive(script, tmp_path):
    fork = "os.fork() or (tasks.note('fork'), time.sleep(60), os._exit(0))"
    program = script(IMPORTS, STATES.format(afterwards=fork))
    program.wait_for(lambda: len(numbers_in(tmp_path / "noted")) == 5)
    program.wait_for(lambda: numbers_in(tmp_path / "fork"))
    family = [p for p in program.descendants() if p.pid not in numbers_in(tmp_path / "fork")]
    program.process.kill()
    wait_until_gone(family)


def test_a_parent_killed_just_after_a_spawn_leaves_no_worker(script, tmp_path):
    program = script(
        IMPORTS,
        """
        def die(link):
            tasks.note("noted", link.pid)
            os.kill(os.getpid(), signal.SIGKILL)

        import glasspool._launch.local.link
        glasspool._launch.local.link.LocalLink.spawned = die
        Executor(1, initializer=tasks.backtrack).ready()
        """,
    )
    program.finish(-signal.SIGKILL)
    wait_until_gone(numbers_in(tmp_path / "noted"))


def test_a_parent_with_pid_1_keeps_its_workers_and_reaps_their_commands(script):
    program = script(
        IMPORTS,
        """
        import psutil
        with Executor(1) as executor:
            print(os.getpid(), psutil.Process(executor.run(os.getppid)).ppid())
            for launch in (tasks.launch, tasks.launch_own_group):
                print(executor.submit(launch, "noted", os._exit, 3).exception().exit_code)
        print([p.pid for p in psutil.process_iter() if "glasspool-tracker" not in p.cmdline()])
        """,
        prefix=unshared("--pid", "--fork", "--kill-child", "--mount-proc"),
    )
    assert program.finish() == ["1 1", "3", "3", "[1]"]


@each_loop
def test_sigterm_to_every_process_leaves_the_drain_to_the_parent(script, tmp_path, loop):
    program = script(
        IMPORTS,
        """
        async def main():
            async def call(pool, number):
                await pool.run(tasks.hold, "noted", "release")
                print(number)

            with anyio.open_signal_receiver(signal.SIGTERM) as signals:
                busy = Pool(size=1, concurrency=2)
                slow = Pool(size=1, initializer=tasks.hold, initargs=("noted", "release"))
                async with anyio.create_task_group() as group:
                    for number in range(6):
                        group.start_soon(call, busy if number else slow, number)
                    await anext(signals)
                    for pool in (busy, slow):
                        await pool.close()
                        assert not pool.stats().restarts
        """,
        loop,
    )
    program.wait_for(lambda: len(numbers_in(tmp_path / "noted")) == 3)
    family = program.descendants()
    for process in family:
        process.terminate()
    program.process.terminate()
    (tmp_path / "release").touch()
    assert sorted(program.finish()) == list("012345")
    wait_until_gone(family)


def test_a_worker_is_deaf_to_sigterm_from_its_first_instant(script):
    program = script(
        IMPORTS,
        """
        import glasspool._launch.local.process as process
        spawn = process._spawn

        def spawn_and_signal(*args, **options):
            child = spawn(*args, **options)
            child.send_signal(signal.SIGTERM)
            child.send_signal(signal.SIGINT)
            return child

        process._spawn = spawn_and_signal
        print(Executor(1, max_restarts=0).run(abs, -1))
        """,
    )
    assert program.finish() == ["1"]


INTERRUPTED = {
    **{
        name: """
            async def main():
                async with Pool(size=1) as pool, anyio.create_task_group() as group:
                    for _ in range(5):
                        group.start_soon(pool.run, tasks.polite, "noted")
            """
        + loop
        for name, loop in LOOPS.items()
    },
    "map": """
        async def main():
            await Pool(size=1).map(tasks.polite, ["noted"] * 5)
        anyio.run(main)
    """,
    "executor-block": """
        with Executor(1) as executor:
            list(executor.map(tasks.polite, ["noted"] * 5))
    """,
    "executor-shutdown": """
        with Executor(1) as executor:
            executor.map(tasks.polite, ["noted"] * 5)
            tasks.note("waiting")
    """,
    "executor-bare": """
        executor = Executor(1)
        [executor.submit(tasks.polite, "noted") for _ in range(5)][0].result()
    """,
    "executor-exit": """
        executor = Executor(1)
        executor.map(tasks.polite, ["noted"] * 5)
    """,
}


@pytest.mark.parametrize("body", INTERRUPTED.values(), ids=INTERRUPTED)
def test_ctrl_c_ends_the_program_and_starts_no_new_task(script, tmp_path, body):
    # A shell starts background jobs with SIGINT ignored.
    program = script(IMPORTS, "signal.signal(signal.SIGINT, signal.default_int_handler)", body)
    program.wait_for(lambda: numbers_in(tmp_path / "noted"))
    family = program.descendants()
    os.killpg(program.pid, signal.SIGINT)
    program.process.wait(30)
    wait_until_gone(family)
    assert "KeyboardInterrupt" in program.err
    assert "in polite" not in program.err
    assert len(numbers_in(tmp_path / "noted")) == 1


@pytest.mark.parametrize(
    "ending",
    [
        *LOOPS.values(),
        "import asyncio; asyncio.new_event_loop().run_until_complete(main())",
        "threading.Thread(target=anyio.run, args=(main, 60), daemon=True).start(); done.wait()",
    ],
    ids=[*LOOPS, "open-loop", "daemon-thread"],
)
def test_a_program_that_never_closes_its_pool_ends_cleanly(script, tmp_path, ending):
    program = script(
        IMPORTS,
        """
        pool, done = Pool(size=1, kill_on_cancel=False), threading.Event()

        async def main(linger=0):
            tasks.note("noted", await pool.run(os.getpid))
            await pool.run(tasks.launch, "noted", int)
            with anyio.move_on_after(0.01):
                await pool.run(tasks.backtrack)
            done.set()
            await anyio.sleep(linger)
        """,
        ending,
    )
    program.finish()
    wait_until_gone(numbers_in(tmp_path / "noted"))


@pytest.mark.parametrize("ending", ["", "del executor", "sys.exit()"])
def test_an_executor_finishes_what_it_accepted_before_the_program_ends(script, tmp_path, ending):
    program = script(
        IMPORTS,
        """
        executor = Executor(1, max_tasks_per_child=8)
        for number in range(10):
            executor.submit(tasks.note, "noted", number)
        executor.submit(os._exit, 1)
        executor.submit(lambda data: tasks.note("noted", len(data)), bytes(4_000_000))
        """,
        ending,
    )
    program.finish()
    assert numbers_in(tmp_path / "noted") == [*range(10), 4_000_000]


def test_the_parents_signal_settings_do_no_harm(script):
    program = script(
        IMPORTS,
        """
        import asyncio, psutil, subprocess
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGALRM])

        async def main():
            async with Pool(size=1) as pool:
                print(await pool.run(subprocess.call, "false"))
                print(await pool.run(signal.pthread_sigmask, signal.SIG_BLOCK, []))
                for size in (1, 100_000):
                    # The loop is held up, so that the pool writes to a worker that is dead.
                    os.kill(pid := await pool.run(os.getpid), signal.SIGKILL)
                    while psutil.pid_exists(pid):
                        time.sleep(0.01)
                    print(await pool.run(len, bytes(size)))

        asyncio.run(main())
        """,
    )
    assert program.finish() == ["1", "set()", "1", "100000"]


def test_an_open_executor_leaves_ctrl_c_its_exit_status(script):
    program = script("""
        from glasspool import Executor

        (executor := Executor(1)).run(int)
        raise KeyboardInterrupt
    """)
    assert program.process.wait(60) == -signal.SIGINT
