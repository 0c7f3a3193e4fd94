"""The pool opens before the application starts, and closes before the server is told to end."""

import contextlib

import anyio
import pytest
from asgi.apps import SETUPS, in_starlette
from asgi.protocol import get, lifespan

from glasspool import Pool, PoolClosedError
from glasspool.asgi import PoolMiddleware
from support import tasks
from support.calls import calls_to, one_loop, until
from support.leaks import no_leaks_from

pytestmark = pytest.mark.anyio
CLEAN = [("startup.complete", "running"), ("shutdown.complete", "closed")]


async def add(pool):
    return await pool.run(tasks.add, 1, 2)


def with_lifespan(pool, generator, **options):
    app = in_starlette(add, lifespan=contextlib.asynccontextmanager(generator))
    return PoolMiddleware(app, pool, **options)


@one_loop
@pytest.mark.parametrize("setup", [s for s in SETUPS if "mounted" not in s and "http" not in s])
async def test_a_lifespan_can_be_run_again(setup, make_pool):
    pool = make_pool()
    app = SETUPS[setup](add, pool)
    for _ in range(2):
        async with lifespan(app, pool) as run:
            assert (await get(app)).json() == 3
        assert (run.heard, run.error) == (CLEAN, None)
    assert pool.stats().completed == 2


def test_lifespans_on_loops_of_their_own_share_one_pool():
    pool = Pool(size=1)
    app = SETUPS["fastapi-added"](add, pool)

    async def one_test_of_a_suite():
        async with lifespan(app, pool) as run:
            assert (await get(app)).json() == 3
        assert run.heard == CLEAN

    with no_leaks_from():
        for backend in "asyncio", "trio", "asyncio":
            anyio.run(one_test_of_a_suite, backend=backend)


async def test_the_application_can_use_the_pool_as_it_starts_and_stops(make_pool):
    pool, seen = make_pool(), []

    async def own(app):
        seen.append(pool.stats().ready)
        yield
        seen.append(await add(pool))

    async with lifespan(with_lifespan(pool, own), pool) as run:
        pass
    assert (seen, run.heard) == ([1, 3], CLEAN)


async def raises_at_once(scope, receive, send):
    raise ValueError("only HTTP")


async def returns_at_once(scope, receive, send):
    pass


async def takes_it_for_http(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200})


async def only_starts(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.complete"})


async def never_confirms_shutdown(scope, receive, send):
    await only_starts(scope, receive, send)
    await receive()


@one_loop
@pytest.mark.parametrize(
    "app",
    [raises_at_once, returns_at_once, takes_it_for_http, only_starts, never_confirms_shutdown],
)
async def test_an_application_without_full_lifespan_support_gets_a_managed_pool(app, make_pool):
    pool = make_pool()
    async with lifespan(PoolMiddleware(app, pool), pool) as run:
        assert await add(pool) == 3
    assert (run.heard, run.error) == (CLEAN, None)


async def test_a_pool_that_cannot_start_fails_the_start_up_with_the_real_error(make_pool):
    pool, began = make_pool("no_such_module_here", max_restarts=0), []

    async def own(app):
        began.append(True)
        yield

    async with lifespan(with_lifespan(pool, own), pool) as run:
        pass
    assert (run.heard, began) == ([("startup.failed", "closed")], [])
    assert "No module named 'no_such_module_here'" in run.message


@pytest.mark.parametrize("stage", ["startup", "shutdown"])
async def test_the_application_s_failure_is_reported_after_the_pool_closed(stage, make_pool):
    pool = make_pool()

    async def own(app):
        if stage == "shutdown":
            yield
        raise ValueError("no database")

    async with lifespan(with_lifespan(pool, own), pool) as run:
        pass
    assert run.heard[-1] == (f"{stage}.failed", "closed")
    assert "no database" in run.message
    assert isinstance(run.error, ValueError)


async def test_requests_are_still_served_after_the_lifespan_fails_midway(make_pool):
    pool, trouble = make_pool(), anyio.Event()

    async def background():
        await trouble.wait()
        raise ValueError

    async def own(app):
        async with anyio.create_task_group() as group:
            group.start_soon(background)
            yield

    app = with_lifespan(pool, own)
    async with lifespan(app, pool) as run:
        trouble.set()
        await run.ended.wait()
        assert run.error is not None
        assert (await get(app)).json() == 3


async def test_shutdown_waits_for_running_and_queued_tasks(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        async with lifespan(PoolMiddleware(in_starlette(add), pool), pool) as run:
            held, queued = await calls.hold(), await calls.run(tasks.add, 1, 2)

            async def open_once_closing():
                await until(lambda: pool.stats().state == "closing")
                held.gate.open()

            await calls.start(open_once_closing)
        assert await held
        assert (await queued, run.heard) == (3, CLEAN)


@pytest.mark.parametrize("drain_timeout", [0, 0.05])
async def test_a_hung_task_is_ended_after_the_drain_timeout(drain_timeout, make_pool, tmp_path):
    pool = make_pool()
    app = PoolMiddleware(in_starlette(add), pool, drain_timeout=drain_timeout)
    async with calls_to(pool, tmp_path) as calls:
        async with lifespan(app, pool) as run:
            held = await calls.hold()
        assert run.heard == CLEAN
        with pytest.raises(PoolClosedError):
            await held


async def test_a_cancelled_lifespan_ends_the_workers_without_draining(make_pool, tmp_path):
    pool = make_pool()
    app = PoolMiddleware(in_starlette(add), pool, drain_timeout=None)
    async with calls_to(pool, tmp_path) as calls:
        async with lifespan(app, pool) as run:
            held = await calls.hold()
            run.scope.cancel()
        assert pool.stats().state == "closed"
        with pytest.raises(PoolClosedError):
            await held


@one_loop
async def test_an_unmanaged_pool_is_neither_started_nor_closed(make_pool):
    pool = make_pool()
    app = PoolMiddleware(in_starlette(add), pool, manage=False)
    async with lifespan(app, pool) as run:
        assert (await get(app)).json() == 3
    assert run.heard == [("startup.complete", "new"), ("shutdown.complete", "running")]
