"""Event loops that end under a pool, and second loops."""

import asyncio
import gc
import os
import threading
import time

import anyio
import pytest
import trio
import trio.testing
import uvloop
from faults import tasks
from faults.harness import Subject, is_gone, noted, nothing_left, outcome, until

from glasspool import Pool, PoolError, TaskTimeoutError


@pytest.fixture(scope="module", autouse=True)
def uvloop_has_run():
    """Its first loop opens descriptors that it keeps for good."""
    uvloop.run(asyncio.sleep(0))


def bare(new_loop):
    def run(main):
        loop = new_loop()
        try:
            return loop.run_until_complete(main())
        finally:
            loop.close()

    return run


RUNNERS = {
    "asyncio": lambda main: asyncio.run(main()),
    "asyncio-debug": lambda main: asyncio.run(main(), debug=True),
    "uvloop": lambda main: uvloop.run(main()),
    "trio": trio.run,
    "bare-asyncio": bare(asyncio.new_event_loop),
    "bare-uvloop": bare(uvloop.new_event_loop),
}

each_runner = pytest.mark.parametrize("run", RUNNERS.values(), ids=RUNNERS)


@pytest.fixture(autouse=True)
def without_the_collector():
    """Workers must end when their loop does, not at some later collection."""
    gc.disable()
    yield
    gc.enable()


@each_runner
def test_workers_end_with_their_loop_and_the_next_use_starts_afresh(run, tmp_path):
    pool, started = Subject(kill_on_cancel=False), tmp_path / "started"

    async def leave_it_starting():
        with anyio.move_on_after(0):
            await pool.ready()

    async def leave_it_idle():
        assert await pool.run(len, bytes(100_000)) == 100_000

    async def leave_it_busy():
        async with anyio.create_task_group() as group:
            group.start_soon(pool.run, tasks.hold, started)
            await noted(started)
            group.cancel_scope.cancel()

    async def leave_it_copying():
        await pool.ready()
        with anyio.move_on_after(0):
            await pool.run(len, bytes(30 << 20))

    for main in (leave_it_starting, leave_it_idle, leave_it_busy, leave_it_copying):
        with nothing_left():
            run(main)
        assert pool.stats().state == "new"
    pool.check_the_books()
    assert len(pool.of("pool:started")) == len(pool.of("pool:closed")) == 4


def test_one_pool_serves_each_kind_of_loop_in_turn():
    pool = Subject()
    with nothing_left():
        pids = {run(lambda: pool.run(os.getpid)) for run in RUNNERS.values()}
    assert len(pids) == pool.stats().completed == len(RUNNERS)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_loop_that_only_paused_keeps_its_workers_until_another_takes_over(new_loop):
    pool = Subject()
    with nothing_left():
        loop = new_loop()
        pid = loop.run_until_complete(pool.run(os.getpid))
        assert loop.run_until_complete(pool.run(os.getpid)) == pid
        waiting = loop.create_task(outcome(pool.run(tasks.nap, 60)))
        loop.run_until_complete(until(lambda: pool.stats().running))
        assert asyncio.run(pool.run(os.getpid)) != pid
        assert is_gone(pid)
        assert isinstance(loop.run_until_complete(waiting), PoolError)
        loop.close()


@pytest.mark.parametrize("owner", ["asyncio", "uvloop", "trio"])
def test_a_second_running_loop_is_told_what_to_use(owner):
    pool, errors = Subject(), []

    async def intrude():
        for call in (pool.run(int), pool.ready(), pool.close(), pool.pool.map(abs, [1])):
            errors.append(await outcome(call))

    async def main():
        pid = await pool.run(os.getpid)
        for run in (RUNNERS["asyncio"], trio.run):
            thread = threading.Thread(target=run, args=(intrude,))
            thread.start()
            await until(lambda: not thread.is_alive())  # noqa: B023
        assert await pool.run(os.getpid) == pid

    with nothing_left():
        RUNNERS[owner](main)
    assert len(errors) == 8
    assert all(isinstance(error, PoolError) and "Executor" in str(error) for error in errors)


def test_workers_outlast_the_thread_that_started_them():
    pool, loop, pids = Subject(), asyncio.new_event_loop(), []

    def use():
        pids.append(loop.run_until_complete(pool.run(os.getpid)))

    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
    use()
    loop.close()
    assert pids[0] == pids[1]


@pytest.mark.parametrize("jump", [0, float("inf")], ids=["jumping", "standing"])
def test_trios_mock_clock_neither_hastens_nor_prevents_a_timeout(jump):
    async def main():
        async with Pool(size=1, kill_timeout=0) as pool:
            await pool.run(time.sleep, 0.3, timeout=30)
            with pytest.raises(TaskTimeoutError):
                await pool.run(time.sleep, 600, timeout=0.05)
        assert trio.current_time() == 0

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=jump))


async def as_trio_guest(main):
    loop = asyncio.get_running_loop()
    done = loop.create_future()
    trio.lowlevel.start_guest_run(
        main,
        run_sync_soon_threadsafe=loop.call_soon_threadsafe,
        done_callback=done.set_result,
        host_uses_signal_set_wakeup_fd=True,
    )
    return (await done).unwrap()


def test_a_trio_guest_and_its_host_are_told_that_they_cannot_share_a_pool():
    async def guest(hosts_pool, loop):
        with pytest.raises(PoolError, match="another event loop"):
            await hosts_pool.run(abs, -1)
        async with Pool(size=1) as own:
            from_host = asyncio.run_coroutine_threadsafe(own.run(abs, -1), loop)
            await until(from_host.done)
            assert "another event loop" in str(from_host.exception())
            return await own.run(abs, -2)

    async def host():
        loop = asyncio.get_running_loop()
        async with Pool(size=1) as pool:
            return await as_trio_guest(lambda: guest(pool, loop)), await pool.run(abs, -3)

    assert asyncio.run(host()) == (2, 3)


def test_a_plain_asyncio_program_cancels_and_closes_without_importing_anyio(script):
    program = script("""
        import asyncio, sys, time
        from glasspool import Pool

        async def main():
            async with Pool(size=1, kill_timeout=0) as pool:
                print(await pool.map(abs, [-1, -2]), await pool.stacks())
                try:
                    await asyncio.wait_for(pool.run(time.sleep, 60), 0.01)
                except TimeoutError:
                    await pool.destroy()
            print("anyio" in sys.modules)

        asyncio.run(main())
    """)
    assert program.finish() == ["[1, 2] {}", "False"]
