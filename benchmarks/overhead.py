"""What telemetry adds to the parent's CPU time for a task."""

import contextlib
import logging
import socket
from time import process_time
from types import SimpleNamespace

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client import CollectorRegistry

from glasspool import Pool
from glasspool.telemetry import instrument

from .calls import rate
from .harness import OURS, Row, compare, take_turns
from .pools import WORKERS
from .scaling import cpu_per_task


async def _span_alone(provider, count=1000):
    """A span with the attributes of a task's, made with the SDK alone."""
    tracer, start = provider.get_tracer("benchmark"), process_time()
    for number in range(count):
        span = tracer.start_span("task", attributes={"a": "task", "b": "pool", "c": number})
        span.set_attributes({"d": "ok", "e": 0.001, "f": 1234})
        span.end()
    return (process_time() - start) / count * 1e6


async def _cpu_per_task(caller):
    return await cpu_per_task(caller, seconds=0.08)


async def _tiny_tasks(caller):
    return await rate(caller, 16, seconds=0.2)


async def overhead():
    pool, provider = Pool(size=WORKERS, timeout=60), TracerProvider()
    caller = SimpleNamespace(run=pool.run, name=OURS)

    def measured(measure=_cpu_per_task, **parts):
        async def sample():
            parts_on = {"metrics": False, "traces": False, "logs": False, **parts}
            with instrument(pool, registry=CollectorRegistry(), **parts_on):
                return await measure(caller)

        return sample

    async with pool:
        measures = {
            "none": measured(),
            "metrics": measured(metrics=True),
            "tracing, no provider": measured(traces=True),
            "tracing, all sampled": measured(traces=True, tracer_provider=provider),
            "the SDK's own span": lambda: _span_alone(provider),
        }
        totals = await take_turns(measures, 21)
        base, alone = totals.pop("none"), totals.pop("the SDK's own span")
        added = {name: [a - b for a, b in zip(t, base, strict=True)] for name, t in totals.items()}
        row = Row("Telemetry's CPU per task", "µs", {**added, "the SDK's own span": alone})
        print(row)

        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        with _unanswered_exporter() as exporting:
            measures = {
                "no exporter": measured(_tiny_tasks, traces=True, tracer_provider=provider),
                "dead collector": measured(_tiny_tasks, traces=True, tracer_provider=exporting),
            }
            return [row, await compare("Tiny tasks, all sampled", "tasks/s", measures)]


@contextlib.contextmanager
def _unanswered_exporter():
    provider = TracerProvider()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}/v1/traces"
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint, timeout=2)))
        yield provider
        provider.shutdown()
