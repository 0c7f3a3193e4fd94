"""Programs that gevent or eventlet has patched."""

import pytest

GEVENT = """
    from gevent import monkey
    monkey.patch_all()
    import asyncio, os, pathlib, subprocess, time
    import gevent
    from glasspool import Executor, Pool
"""


@pytest.fixture
def green(script):
    pytest.importorskip("gevent")
    return lambda text, before="": script(before, GEVENT, text)


@pytest.mark.parametrize(
    "before", ["", "from glasspool import Executor; from glasspool._launch.local import process"]
)
def test_under_gevent_tasks_run_while_other_greenlets_do(green, before):
    program = green(
        """
        from faults import tasks

        subprocess.run("true")  # From now on gevent reaps every child.
        with Executor(1, memory_limit=1 << 40) as executor:
            gevent.spawn_later(0.05, pathlib.Path("go").touch)
            executor.run(tasks.wait_for, pathlib.Path("go"))
            jobs = [gevent.spawn(executor.run, abs, -n) for n in range(20)]
            print([job.get() for job in jobs] == list(range(20)))
            print(len(executor.run(bytes, bytes(5_000_000))))
            print(executor.submit(os._exit, 3).exception().exit_code)
            try:
                executor.run(time.sleep, 60, timeout=0.05)
            except TimeoutError:
                print(executor.run(pow, 2, 6))
        """,
        f"import warnings; warnings.filterwarnings('ignore', 'Monkey-patching ssl')\n{before}",
    )
    assert program.finish() == ["True", "5000000", "3", "64"]


def test_under_gevent_executors_keep_their_event_loops_to_themselves(green):
    program = green("""
        executors = [Executor(1), Executor(1)]
        for executor in executors:
            executor.on("*", lambda _: gevent.sleep(0.001))
        jobs = [gevent.spawn(executor.run, abs, -1) for executor in executors]
        print([job.get() for job in jobs], asyncio._get_running_loop())

        async def main():
            async with Pool(size=1) as pool:
                return await pool.run(abs, -2), executors[0].run(abs, -3)

        print(asyncio.run(main()))
    """)
    assert program.finish() == ["[1, 1] None", "(2, 3)"]


def test_under_eventlet_a_pool_is_refused_at_once(script):
    program = script("""
        import warnings
        warnings.simplefilter("ignore")
        import eventlet
        eventlet.monkey_patch()
        from glasspool import Executor, PoolError

        with Executor(1) as executor:
            try:
                executor.submit(int)
            except PoolError as error:
                print(error)
    """)
    assert "Use gevent" in program.finish(quietly=False)[0]
