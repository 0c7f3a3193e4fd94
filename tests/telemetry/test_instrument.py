import gc
import logging
import subprocess
import sys
import weakref

import pytest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry

from glasspool import Pool
from glasspool.telemetry import instrument
from support import tasks
from support.calls import calls_to
from support.telemetry_tasks import loaded, log

pytestmark = pytest.mark.anyio


async def test_a_running_pool_is_counted_once_until_its_last_handle_closes(
    make_either, registry, scrape, provider, spans, caplog
):
    async def counts_after_a_task():
        await pool.run(log, logging.WARNING, "hello")
        return scrape()("tasks_total"), len(spans()), len(caplog.records)

    target, pool = make_either()
    await pool.run(tasks.add, 1, 2)
    first, second = (instrument(target, registry=registry, tracer_provider=provider) for _ in "12")
    assert await counts_after_a_task() == (1, 1, 1)
    assert scrape()("workers") == 1
    first.close()
    first.close()
    assert await counts_after_a_task() == (2, 2, 2)
    second.close()
    assert await counts_after_a_task() == (2, 2, 2)
    assert scrape()("workers") == 0
    with instrument(target, registry=registry, tracer_provider=provider):
        assert await counts_after_a_task() == (3, 3, 3)


@pytest.mark.parametrize("off", ["metrics", "traces", "logs"])
async def test_each_part_can_be_left_out(make_pool, registry, scrape, provider, spans, caplog, off):
    instrument(pool := make_pool(), registry=registry, tracer_provider=provider, **{off: False})
    await pool.run(log, logging.WARNING, "hello")
    seen = {"metrics": scrape().samples, "traces": spans(), "logs": caplog.records}
    assert [part for part, items in seen.items() if not items] == [off]


async def test_closing_the_handle_ends_the_spans_of_tasks_in_flight(
    make_pool, provider, spans, tmp_path, caplog
):
    handle = instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
    await pool.run(tasks.add, 1, 2)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        handle.close()
        held.gate.open()
        await held
    assert [span.name for span in spans()] == ["support.tasks.add", "support.tasks.hold"]
    assert caplog.records == []


async def test_with_no_provider_workers_load_no_telemetry_library(make_either, registry):
    target, pool = make_either()
    instrument(target, registry=registry)
    assert await pool.run(loaded, "opentelemetry", "prometheus_client", "logging") == []


GLOBALS = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from prometheus_client import REGISTRY
from glasspool import Executor
from glasspool.telemetry import instrument

with Executor(1) as executor:
    instrument(executor)
    executor.run(abs, 1)
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    trace.set_tracer_provider(provider := TracerProvider())
    exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + " ")
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    executor.run(len, "")
print(REGISTRY.get_sample_value("glasspool_tasks_total", {"pool": "default", "outcome": "ok"}))
"""


def test_the_defaults_are_the_global_registry_and_a_provider_set_at_any_time():
    done = subprocess.run([sys.executable, "-c", GLOBALS], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("builtins.len 2.0\n", "")


async def test_a_dropped_pool_and_its_registry_are_freed():
    registry = CollectorRegistry()
    instrument(pool := Pool(size=1), registry=registry)
    async with pool:
        await pool.run(abs, 1)
    references = weakref.ref(pool), weakref.ref(registry)
    del pool, registry
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_only_a_pool_or_executor_can_be_instrumented():
    with pytest.raises(TypeError, match="Pool or Executor, not str"):
        instrument("pool")


def test_a_pool_is_traced_by_one_provider(provider):
    instrument(pool := Pool(), tracer_provider=provider, metrics=False)
    with pytest.raises(ValueError, match="another tracer_provider"):
        instrument(pool, tracer_provider=TracerProvider(shutdown_on_exit=False), metrics=False)
