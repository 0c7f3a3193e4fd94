"""Labels reach logs and spans as text, and never reach metrics."""

import logging
import os
import time

import pytest
from prometheus_client import generate_latest

from glasspool import QueueFullError, TaskTimeoutError, WorkerCrashError, labels
from glasspool.telemetry import instrument
from support.calls import calls_to

pytestmark = pytest.mark.anyio

AWKWARD = "acme %s\nERROR forged \x1b[0m"


async def test_a_task_s_records_and_span_have_its_labels_and_metrics_do_not(
    make_either, registry, provider, spans, caplog
):
    target, pool = make_either()
    instrument(target, registry=registry, tracer_provider=provider)
    warn = logging.getLogger("app").warning
    with labels(tenant="acme", job=42):
        await pool.run(warn, "labelled")
        await pool.run(lambda: warn("its own", extra={"labels": "mine"}))
    await pool.run(warn, "plain")
    assert [r.labels for r in caplog.records] == [{"tenant": "acme", "job": "42"}, "mine", {}]
    found = [{k: v for k, v in span.attributes.items() if ".label." in k} for span in spans()]
    assert found == [{"glasspool.label.tenant": "acme", "glasspool.label.job": "42"}] * 2 + [{}]
    assert b"acme" not in generate_latest(registry)


async def test_incidents_name_their_labels_on_one_line(make_pool, caplog, tmp_path):
    instrument(pool := make_pool(max_queue=0, kill_timeout=0), metrics=False)
    with labels(tenant=AWKWARD):
        async with calls_to(pool, tmp_path) as calls:
            held = await calls.hold()
            with pytest.raises(QueueFullError):
                await pool.run(abs, 1)
            held.gate.open()
            await held
        with pytest.raises(WorkerCrashError):
            await pool.run(os._exit, 1)
        with pytest.raises(TaskTimeoutError):
            await pool.run(time.sleep, 60, timeout=0.05)
    assert [record.labels for record in caplog.records] == [{"tenant": AWKWARD}] * 3
    for message in caplog.messages:
        assert f"(tenant={AWKWARD!r})" in message.splitlines()[0]


async def test_a_crash_of_several_tasks_has_the_labels_they_share(make_pool, caplog, tmp_path):
    instrument(pool := make_pool(concurrency=2), metrics=False)
    async with calls_to(pool, tmp_path) as calls:
        with labels(tenant="acme", job=1):
            await calls.hold()
        with labels(tenant="acme", job=2), pytest.raises(WorkerCrashError):
            await pool.run(os._exit, 1)
    [record] = caplog.records
    assert record.labels == {"tenant": "acme"}
    assert "hold (tenant='acme', job='1'), posix._exit (tenant='acme', job='2')" in record.message
