"""Whatever goes wrong in what watches a pool, its tasks are unaffected and memory is bounded."""

import logging
import socket
import types

import anyio
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from glasspool.telemetry import instrument
from support import tasks
from support.telemetry_tasks import log, open_spans

pytestmark = pytest.mark.anyio


def explode(*_, **__):
    raise RuntimeError("broken")


async def test_unruly_listeners_harm_neither_tasks_nor_counts(make_either, registry, scrape):
    target, pool = make_either()
    seen = []
    pool.on("task:finished", explode)
    leave = pool.on("task:finished", lambda _: (leave(), seen.append(pool.stats().completed)))
    pool.on("task:finished", lambda _: scrape())
    instrument(target, registry=registry)
    assert [await pool.run(tasks.add, n, 1) for n in range(5)] == [1, 2, 3, 4, 5]
    assert seen == [1]
    assert scrape()("listener_errors_total") == scrape()("tasks_total", outcome="ok") == 5


async def test_events_past_a_stuck_listeners_backlog_are_dropped_and_counted(
    make_pool, registry, scrape, timing
):
    timing.listener_grace = 0
    instrument(pool := make_pool(), registry=registry)
    pool.on("task:finished", lambda _: anyio.sleep_forever())
    assert await pool.map(abs, range(1200), chunksize=1) == [*range(1200)]
    # The listener holds one, and 1000 wait for it.
    assert scrape()("telemetry_dropped_total", kind="events") == 199
    await pool.close()
    assert scrape()("telemetry_dropped_total", kind="events") == 1199


async def test_a_sampler_that_raises_fails_no_task(make_pool, registry, scrape, provider):
    provider.sampler = types.SimpleNamespace(should_sample=explode)
    instrument(pool := make_pool(), registry=registry, tracer_provider=provider)
    assert await pool.run(tasks.add, 1, 2) == 3
    assert scrape()("listener_errors_total") == scrape()("tasks_total", outcome="ok") == 1


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_span_processor_that_raises_fails_no_task(make_pool, provider, caplog, hook):
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: explode})())
    instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
    await pool.run(open_spans)
    assert pool.stats().completed == 1
    assert "RuntimeError: broken" in caplog.text


async def test_a_log_filter_that_raises_fails_no_task(make_pool, registry, scrape, monkeypatch):
    monkeypatch.setattr(logging.getLogger("app.tasks"), "filters", [explode])
    instrument(pool := make_pool(), registry=registry)
    await pool.run(log, logging.ERROR, "hello")
    assert scrape()("listener_errors_total") == 1


async def test_tasks_finish_while_the_collector_hangs(make_pool, provider, spans):
    class Exporter(OTLPSpanExporter):
        returned = False

        def export(self, spans):
            # One attempt only, so that the test need not sit through retries when it ends.
            if not self.returned:
                try:
                    super().export(spans)
                finally:
                    self.returned = True

    with socket.create_server(("127.0.0.1", 0)) as collector:
        exporter = Exporter(f"http://127.0.0.1:{collector.getsockname()[1]}", timeout=100)
        batches = BatchSpanProcessor(exporter, max_queue_size=16, max_export_batch_size=1)
        provider.add_span_processor(batches)
        handle = instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
        await pool.run(open_spans)
        connection, _ = collector.accept()
        with connection:
            await pool.map(open_spans, [1] * 200, chunksize=1)
            assert len(spans()) == 402
            assert not exporter.returned
            assert len(handle._shared.spans) <= 1
            connection.sendall(b"HTTP/1.0 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
            batches.shutdown()
