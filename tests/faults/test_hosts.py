"""The processes that a pool may find itself in."""

import contextlib
import os
import signal
import socket
import sys
import threading

import httpx
import pytest
from faults import tasks
from faults.harness import background, outcome, ways
from faults.programs import LOOPS, source, wait_until_gone

from glasspool import Executor, Pool
from glasspool._launch.local import process
from support.tasks import owner_pid

APP = """
    import os
    from glasspool import Executor, Pool
    from glasspool.asgi import PoolMiddleware
    from support.tasks import owner_pid

    pool, executor = Pool(size=1), Executor(1)

    async def respond(scope, receive, send):
        if scope["type"] == "http":
            body = f"{os.getpid()} {await pool.run(owner_pid)}".encode()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})

    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [f"{os.getpid()} {executor.run(owner_pid)}".encode()]

    asgi = PoolMiddleware(respond, pool=pool)
"""

SERVERS = {
    "hypercorn": "hypercorn app:asgi --bind fd://{fd}",
    "uvicorn-workers": "uvicorn app:asgi --fd {fd} --workers 2",
    "uvicorn-reload": "uvicorn app:asgi --fd {fd} --reload",
    "gunicorn-preload": "gunicorn app:wsgi --bind fd://{fd} --workers 2 --preload",
    "gunicorn-gevent": "gunicorn app:wsgi --bind fd://{fd} --workers 2 -k gevent",
    "gunicorn-gevent-preload": "gunicorn app:wsgi --bind fd://{fd} -k gevent --preload",
}


@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
def test_each_server_process_runs_its_own_workers_and_ends_them(start, tmp_path, server):
    if "gevent" in server:
        pytest.importorskip("gevent")
    (tmp_path / "app.py").write_text(source(APP))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        arguments = server.format(fd=fd).split()
        home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
        program = start(sys.executable, "-m", *arguments, fds=[fd], env=home)
    with httpx.Client(timeout=60, trust_env=False, verify=False) as client:
        for _ in range(4):
            reply = client.get(f"http://127.0.0.1:{port}/", headers={"Connection": "close"})
            assert reply.status_code == 200, program.err
            handler, workers_parent = map(int, reply.text.split())
            assert handler == workers_parent != program.pid
    family = program.descendants()
    program.process.terminate()
    assert program.process.wait(60) in (0, -signal.SIGTERM)
    wait_until_gone(family)
    assert "Traceback" not in program.err


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_daemonic_process_can_have_a_pool(script, method):
    program = script(f"""
        import multiprocessing
        from glasspool import Executor

        executor, FACTOR = Executor(1), 3

        def scale(n):
            return n * FACTOR

        def serve():
            print(executor.run(scale, 2), flush=True)

        if __name__ == "__main__":
            child = multiprocessing.get_context({method!r}).Process(target=serve, daemon=True)
            child.start()
            child.join()
            print(child.exitcode)
    """)
    assert program.finish() == ["6", "0"]


@pytest.mark.anyio
async def test_a_task_can_run_a_pool_of_its_own_which_ends_with_it(subject):
    async def nested():
        inner = tasks.kept = Pool(size=1)
        return await inner.run(lambda: (os.getpid(), owner_pid()))

    pool = subject()
    inner, outer = await pool.run(nested)
    assert outer == await pool.run(os.getpid)
    await outcome(pool.run(os._exit, 1))
    wait_until_gone([inner])


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_fork_of_a_running_pool_gets_an_error_and_its_exit_harms_nothing(script, loop):
    program = script(
        """
        import multiprocessing, os, warnings
        from glasspool import Pool, PoolError

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        pool = Pool(size=1)

        def in_the_fork():
            try:
                pool.run(int).send(None)
            except PoolError as error:
                print("forked" in str(error), pool.stats().ready, flush=True)

        async def main():
            worker = await pool.run(os.getpid)
            child = multiprocessing.get_context("fork").Process(target=in_the_fork)
            child.start()
            child.join()
            print(await pool.run(os.getpid) == worker, pool.stats().restarts)
        """,
        loop,
    )
    assert program.finish() == ["True 0", "True 0"]


@pytest.mark.parametrize("ending", ["pass", "pool._core.driver.abandon()"])
def test_a_fork_that_cleans_up_and_exits_leaves_the_owners_workers_alone(script, ending):
    program = script(f"""
        import asyncio, os, sys, warnings
        from glasspool import Pool

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        pool, loop = Pool(size=1), asyncio.new_event_loop()
        worker = loop.run_until_complete(pool.run(os.getpid))
        if not (child := os.fork()):
            {ending}
            sys.exit()
        print(os.waitpid(child, 0)[1], loop.run_until_complete(pool.run(os.getpid)) == worker)
        loop.close()
    """)
    assert program.finish() == ["0 True"]


def test_a_fork_of_a_running_executor_gets_an_error_and_can_make_its_own(script):
    program = script("""
        import os, sys, warnings
        from glasspool import Executor, PoolError
        from support.tasks import owner_pid

        warnings.simplefilter("error", ResourceWarning)
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        with Executor(1) as executor:
            worker = executor.run(os.getpid)
            if not (child := os.fork()):
                try:
                    executor.submit(int)
                except PoolError as error:
                    print("forked" in str(error))
                print(Executor(1).run(owner_pid) == os.getpid())
                sys.exit()
            print(os.waitpid(child, 0)[1], executor.run(os.getpid) == worker)
    """)
    assert program.finish() == ["True", "True", "0 True"]


def test_a_fork_in_the_middle_of_a_spawn_does_not_hold_it_up(script):
    program = script("""
        import os, subprocess, threading, time, warnings
        from glasspool import Executor

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        spawning, fork_exec = threading.Event(), subprocess._fork_exec

        def slow_fork_exec(*args):
            spawning.set()
            time.sleep(0.1)
            return fork_exec(*args)

        subprocess._fork_exec = slow_fork_exec
        future = Executor(1).submit(abs, -1)
        spawning.wait()
        if not (child := os.fork()):
            time.sleep(100)
            os._exit(0)
        try:
            print(future.result(30))
        finally:
            os.kill(child, 9)
    """)
    assert program.finish() == ["1"]


def test_a_daemon_with_no_stdio_and_no_working_directory_can_have_a_pool(start, tmp_path):
    text = """
        import asyncio, os
        from glasspool import Pool

        async def main():
            report = open("report", "w")
            os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
            os.closerange(0, 3)
            async with Pool(size=1, max_restarts=0) as pool:
                await pool.run(print, "into the void")
                print(await pool.run(len, bytes(100_000)), file=report, flush=True)

        asyncio.run(main())
    """
    start(sys.executable, "-c", source(text)).finish()
    assert (tmp_path / "report").read_text() == "100000\n"


@pytest.mark.anyio
async def test_a_replacement_inherits_no_socket_even_an_inheritable_one(subject):
    pool = subject()
    await pool.ready()
    with contextlib.ExitStack() as stack:
        client, server = map(stack.enter_context, socket.socketpair())
        server.set_inheritable(True)
        status = os.fstat(server.fileno())
        await outcome(pool.run(os._exit, 1))
        assert (status.st_dev, status.st_ino) not in await pool.run(tasks.open_files)
        server.close()
        client.setblocking(False)
        assert client.recv(1) == b""


@pytest.mark.anyio
@ways("plain", "ahead")
async def test_the_loop_serves_on_while_a_spawn_is_stuck(subject, monkeypatch):
    pool, other = subject(), subject()
    await pool.ready()
    spawn, release = process._spawn, threading.Event()

    def stuck(*args, **options):
        assert release.wait(30)
        return spawn(*args, **options)

    monkeypatch.setattr(process, "_spawn", stuck)
    async with background(other.ready):
        await other.event("pool:started")
        await outcome(pool.run(os._exit, 1))
        await pool.still_serves()
        assert other.stats().ready == 0
        release.set()
        await other.event("worker:ready")


def test_spawning_does_not_fork_the_heap_even_on_uvloop(script):
    program = script(
        """
        import os
        from glasspool import Pool

        os.register_at_fork(before=lambda: print("forked"))

        async def main():
            async with Pool(size=1) as pool:
                print(await pool.run(abs, -1))
        """,
        LOOPS["uvloop"],
    )
    assert program.finish() == ["1"]


def test_an_executor_serves_many_threads():
    results = {}
    with Executor(1) as executor:

        def call(number):
            results[number] = [executor.run(tasks.echo, (number, n)) for n in range(20)]

        threads = [threading.Thread(target=call, args=(number,)) for number in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert results == {number: [(number, n) for n in range(20)] for number in range(8)}
