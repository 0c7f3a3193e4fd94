"""A task's records and incidents reach handlers with the caller's context, and their exceptions."""

import io
import json
import logging
import os
import threading
import traceback
from contextvars import ContextVar

import anyio
import pytest
import structlog

from glasspool import QueueFullError, RemoteError, TaskTimeoutError, WorkerCrashError
from glasspool.telemetry import instrument
from glasspool.telemetry._logs import hook as _logs
from support import tasks
from support.calls import calls_to, until
from support.telemetry_tasks import log

pytestmark = pytest.mark.anyio

request = ContextVar("request", default=None)


@pytest.fixture
def requests(caplog):
    """The request that was current as each record was handled."""
    seen = []
    caplog.handler.addFilter(note := lambda _: not seen.append(request.get()))
    yield seen
    caplog.handler.removeFilter(note)


@pytest.fixture
def log_pool(make_pool):
    def make(**options):
        instrument(pool := make_pool(**options), metrics=False)
        return pool

    return make


async def test_each_record_has_its_own_callers_context(make_either, requests, caplog):
    async def call(name):
        request.set(name)
        await pool.run(log, logging.WARNING, name)

    target, pool = make_either(concurrency=2)
    instrument(target, metrics=False)
    async with anyio.create_task_group() as group:
        for name in "abcd":
            group.start_soon(call, name)
    assert (requests, sorted(requests)) == (caplog.messages, [*"abcd"])


async def test_records_from_a_map_and_a_batch_have_the_context(log_pool, requests):
    pool = log_pool()
    request.set("map")
    await pool.map(lambda _: log(logging.WARNING, "item"), range(3))
    request.set("batch")
    await pool.batched(lambda items: [log(logging.WARNING, "batch")])(1)
    assert requests == ["map", "map", "map", "batch"]


async def test_an_incident_and_a_record_after_it_have_the_context(log_pool, requests, tmp_path):
    def log_when_stopped(gate):
        try:
            tasks.poll_cancel(gate)
        finally:
            log(logging.WARNING, "stopping")

    pool = log_pool(kill_timeout=30)
    request.set("slow")
    with pytest.raises(TaskTimeoutError):
        await pool.run(log_when_stopped, tasks.Gate(tmp_path), timeout=0.2)
    request.set("fatal")
    with pytest.raises(WorkerCrashError):
        await pool.run(os._exit, 1)
    assert requests == ["slow", "slow", "fatal"]


async def test_a_slow_task_and_a_refusal_are_logged_in_context(
    log_pool, requests, tmp_path, monkeypatch
):
    monkeypatch.setattr(_logs, "SLOW_AFTER", 0.01)
    request.set("slow")
    async with calls_to(pool := log_pool(max_queue=0), tmp_path) as calls:
        await calls.hold()
        await until(lambda: requests)
        request.set("refused")
        with pytest.raises(QueueFullError):
            await pool.run(abs, 1)
    assert requests == ["slow", "refused"]


def log_failure(make_error):
    def parse(secret):
        try:
            try:
                {}["row"]
            except KeyError as cause:
                raise make_error() from cause
        except Exception:
            logging.getLogger("app").exception("failed")

    return parse


async def test_exc_info_has_the_exception_its_cause_and_frames_with_no_variables(log_pool, caplog):
    await log_pool().run(log_failure(lambda: OSError(2, "gone")), "hunter2")
    [(kind, error, frames)] = [record.exc_info for record in caplog.records]
    assert (kind, error.errno, type(error.__cause__)) == (FileNotFoundError, 2, KeyError)
    assert [(f.f_code.co_name, f.f_locals) for f, _ in traceback.walk_tb(frames)] == [("parse", {})]
    assert error.__traceback__ is frames
    assert caplog.text.count("FileNotFoundError: [Errno 2] gone") == 1


@pytest.mark.parametrize("make_value", [lambda: threading.Lock(), lambda: "x" * 300_000])
async def test_an_exception_that_cannot_cross_or_is_large_has_a_stand_in(
    log_pool, caplog, make_value
):
    await log_pool().run(log_failure(lambda: ValueError(make_value())), None)
    [(kind, error, frames)] = [record.exc_info for record in caplog.records]
    assert (kind, error.type_name) == (RemoteError, "ValueError")
    assert frames.tb_frame.f_code.co_name == "parse"


async def test_log_exception_with_no_exception_arrives(log_pool, caplog):
    await log_pool().run(lambda: logging.getLogger("app").exception("none"))
    assert [(record.message, record.exc_info) for record in caplog.records] == [("none", None)]


async def test_a_task_that_logs_with_structlog_keeps_its_fields_and_exception(log_pool):
    def divide():
        import structlog

        structlog.configure(
            processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
            logger_factory=structlog.stdlib.LoggerFactory(),
            wrapper_class=structlog.stdlib.BoundLogger,
        )
        try:
            return 1 / 0
        except ZeroDivisionError:
            structlog.get_logger("structured").exception("failed", rows=3)

    steps = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.ProcessorFormatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler(output := io.StringIO())
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=steps))
    logging.getLogger("structured").addHandler(handler)
    try:
        with structlog.contextvars.bound_contextvars(request_id="r-42"):
            await log_pool().run(divide)
    finally:
        logging.getLogger("structured").removeHandler(handler)
    line = json.loads(output.getvalue())
    assert "return 1 / 0" in line.pop("exception")
    assert line == {"event": "failed", "rows": 3, "request_id": "r-42"}
