"""Pool errors become responses, in every framework and however the middleware is added."""

import os

import anyio
import litestar
import pytest
from asgi.apps import ORIGIN, SETUPS
from asgi.protocol import get
from prometheus_client import CollectorRegistry
from starlette.responses import JSONResponse

from glasspool import (
    NoPoolError,
    Pool,
    PoolClosedError,
    QueueWaitError,
    TaskTimeoutError,
    WorkerCrashError,
)
from glasspool.asgi import PoolMiddleware, get_pool
from glasspool.telemetry import instrument
from support import tasks
from support.calls import calls_to, one_loop, until

pytestmark = [pytest.mark.anyio, one_loop]
every_setup = pytest.mark.parametrize("setup", SETUPS)


def raising(error):
    async def work(pool):
        raise error

    return work


@every_setup
async def test_each_real_outcome_has_its_response(setup, make_pool, tmp_path):
    pool = make_pool(max_queue=0, kill_timeout=0)

    async def answer(pool, *call, saturated=False, **options):
        """The same with debug off and on."""
        answers = []
        for debug in False, True:
            if pool and not saturated:
                await until(lambda: not pool.stats().busy)
            app = SETUPS[setup](lambda pool: pool.run(*call, **options), pool, debug=debug)
            response = await get(app, headers={"accept": "text/html"})
            assert response.headers["content-type"] == "application/json"
            answers.append(
                (response.status_code, response.json(), "retry-after" in response.headers)
            )
        assert answers[0] == answers[1]
        return answers[0]

    def error(status, name, detail):
        return status, {"error": name, "detail": detail}, status == 503

    assert await answer(pool, tasks.add, 1, 2) == (200, 3, False)
    assert await answer(pool, tasks.segfault) == error(500, "crash", "The worker process failed.")
    late = await answer(pool, tasks.hold, tasks.Gate(tmp_path), timeout=0.01)
    assert late == error(504, "timeout", "The work took too long.")
    await until(lambda: not pool.stats().busy)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        refused = await answer(pool, tasks.echo, saturated=True)
        held.gate.open()
        await held
    assert refused == error(503, "queue-depth", "The server is busy. Retry later.")
    await pool.close()
    assert await answer(pool, tasks.echo) == error(503, "closed", "The server is stopping.")
    assert await answer(None, tasks.echo) == error(
        501, "no-pool", "This server has no worker pool."
    )


@pytest.mark.parametrize(("seconds", "header"), [(0, "1"), (0.2, "1"), (2.1, "3")])
async def test_retry_after_is_rounded_up_to_whole_seconds(seconds, header):
    app = SETUPS["fastapi-added"](raising(QueueWaitError(retry_after=seconds)), Pool())
    response = await get(app)
    assert (response.headers["retry-after"], response.json()["error"]) == (header, "queue-wait")


@every_setup
async def test_a_group_of_pool_errors_is_answered_too(setup):
    group = ExceptionGroup("", [ExceptionGroup("", [TaskTimeoutError()]), TaskTimeoutError()])
    assert (await get(SETUPS[setup](raising(group), Pool()))).status_code == 504


@every_setup
@pytest.mark.parametrize(
    "error", [ValueError("mine"), ExceptionGroup("mine", [TaskTimeoutError(), ValueError()])]
)
async def test_other_errors_are_left_to_the_framework(setup, error):
    response = await get(SETUPS[setup](raising(error), Pool(), debug=True), raise_errors=False)
    assert response.status_code == 500
    assert "mine" in response.text


@every_setup
@pytest.mark.parametrize("status", [418, 500])
async def test_the_application_s_own_handler_wins(setup, status):
    make = litestar.Response if "litestar" in setup else JSONResponse

    async def on_the_loop(request, error):
        return handle(request, error)

    def handle(request, error):
        return make({"mine": True}, status_code=status)

    handlers = {WorkerCrashError: handle if "litestar" in setup else on_the_loop}
    app = SETUPS[setup](raising(WorkerCrashError()), Pool(), exception_handlers=handlers)
    response = await get(app)
    assert (response.status_code, response.json()) == (status, {"mine": True})


async def test_a_replaced_response_keeps_its_cors_headers():
    app = SETUPS["litestar-extras-wrapped"](raising(TaskTimeoutError()), Pool())
    response = await get(app, headers={"origin": ORIGIN})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (504, ORIGIN)


async def test_an_error_after_the_response_began_reaches_the_server():
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        raise TaskTimeoutError

    with pytest.raises(TaskTimeoutError):
        await get(PoolMiddleware(app, Pool()))


async def test_an_ordinary_500_is_not_held_back():
    sent = []

    async def send(message):
        sent.append(message)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 500})
        assert len(sent) == 1

    await PoolMiddleware(app, Pool())({"type": "http"}, anyio.sleep_forever, send)
    assert sent == [{"type": "http.response.start", "status": 500}]


@pytest.mark.parametrize("setup", ["fastapi-added", "litestar-wrapped"])
async def test_the_stack_that_the_body_omits_is_logged(setup, caplog):
    await get(SETUPS[setup](raising(WorkerCrashError(stack="in the_culprit")), Pool()))
    assert caplog.text.count("in the_culprit") == 1


@pytest.mark.parametrize("case", ["logs on", "logs off", "closed handle", "another pool"])
async def test_a_crashs_500_is_logged_however_the_pool_is_instrumented(case, make_pool, caplog):
    pool = make_pool()
    handle = instrument(pool, registry=CollectorRegistry(), logs=case != "logs off")
    if case == "closed handle":
        handle.close()
    crashing = make_pool() if case == "another pool" else pool
    await get(SETUPS["fastapi-added"](lambda _: crashing.run(os._exit, 3), pool))
    [record] = [r for r in caplog.records if r.message == "A request was answered with 500"]
    assert record.exc_info[1].exit_code == 3


async def test_a_refusal_is_logged_only_if_it_hides_a_fault(caplog):
    closed, crash = PoolClosedError("closed"), WorkerCrashError(stack="in the_culprit")
    for errors, logged in ([closed], False), ([closed, crash], True):
        app = SETUPS["fastapi-added"](raising(ExceptionGroup("", errors)), Pool())
        assert (await get(app)).status_code == 503
        assert ("answered with 503" in caplog.text) == logged
    assert "in the_culprit" in caplog.text


async def test_a_websocket_has_the_pool():
    pool, found = Pool(), []

    async def app(scope, receive, send):
        found.append(get_pool(scope))

    await PoolMiddleware(app, pool)({"type": "websocket"}, None, None)
    assert found == [pool]


async def test_get_pool_without_the_middleware_says_what_to_add():
    with pytest.raises(NoPoolError, match="PoolMiddleware"):
        get_pool({"type": "http"})


async def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="pool must be"):
        PoolMiddleware(None, pool=Pool)
    with pytest.raises(ValueError, match="drain_timeout"):
        PoolMiddleware(None, Pool(), drain_timeout=-1)
