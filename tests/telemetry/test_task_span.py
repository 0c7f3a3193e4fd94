"""What a task puts on the current span lands on the task's span."""

import os
import struct

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from glasspool import WorkerCrashError
from glasspool.telemetry import instrument
from support import tasks
from support.calls import calls_to, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def traced(make_pool, provider):
    def make(**options):
        instrument(pool := make_pool(**options), tracer_provider=provider, metrics=False)
        return pool

    return make


async def test_attributes_events_links_and_errors_land_on_the_tasks_span(traced, spans):
    def annotate(secret):
        span = trace.get_current_span()
        span.set_attribute("pages", 3)
        span.set_attributes({"sizes": [1, 2], "no such type": object()})
        span.add_event("parsed", {"rows": 7}, timestamp=123)
        span.add_link(trace.SpanContext(1, 2, True), {"why": "retry"})
        span.record_exception(struct.error("short"))
        span.set_status(trace.Status(StatusCode.ERROR, "partly read"))
        span.update_name("renamed")
        span.end()
        return span.is_recording() and secret

    assert await traced().run(annotate, "hunter2") == "hunter2"
    [span] = spans()
    assert span.name.endswith("annotate")
    own = {k: v for k, v in span.attributes.items() if not k.startswith(("glasspool.", "code."))}
    assert own == {"pages": 3, "sizes": (1, 2)}
    parsed, error = span.events
    assert (parsed.name, parsed.attributes, parsed.timestamp) == ("parsed", {"rows": 7}, 123)
    assert error.attributes["exception.type"] == "struct.error"
    assert [(link.context.span_id, link.attributes) for link in span.links] == [
        (2, {"why": "retry"})
    ]
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, "partly read")
    assert "hunter2" not in span.to_json()


async def test_they_survive_a_crash_and_cannot_hide_the_pools_own(traced, spans):
    def flood_and_exit():
        span = trace.get_current_span()
        span.set_status(StatusCode.OK)
        span.set_attribute("glasspool.pool.name", "forged")
        span.set_attributes({f"key {number}": number for number in range(500)})
        span.set_attribute("key 0", "changed")
        os._exit(1)

    with pytest.raises(WorkerCrashError):
        await traced(name="images").run(flood_and_exit)
    [span] = spans()
    assert span.status.status_code is StatusCode.ERROR
    assert (span.attributes["key 0"], span.attributes["glasspool.pool.name"]) == (
        "changed",
        "images",
    )
    assert (len(span.attributes), span.attributes["glasspool.task.outcome"]) == (128, "crash")


async def test_tasks_that_share_a_worker_each_change_their_own_span(traced, spans, tmp_path):
    def hold_then_mark(gate):
        tasks.hold(gate)
        trace.get_current_span().set_attribute("gate", gate.path)

    async with calls_to(traced(concurrency=2), tmp_path) as calls:
        held = [await calls.hold(hold_then_mark) for _ in range(2)]
        for call in held:
            call.gate.open()
            await call
    assert [span.attributes["gate"] for span in spans()] == [call.gate.path for call in held]


async def test_a_change_after_the_span_has_ended_is_ignored(traced, spans, tmp_path, caplog):
    def hold_then_mark(gate):
        tasks.hold(gate)
        trace.get_current_span().set_attribute("late", True)

    pool, gate = traced(kill_on_cancel=False), tasks.Gate(tmp_path)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, hold_then_mark, gate)
        await until(gate.is_reached)
        group.cancel_scope.cancel()
    gate.open()
    await pool.run(abs, 1)
    assert (["late" in span.attributes for span in spans()], caplog.records) == ([False] * 2, [])


async def test_a_span_that_is_not_sampled_is_not_recording(make_pool):
    provider = TracerProvider(ALWAYS_OFF, shutdown_on_exit=False)
    instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
    assert await pool.run(lambda: trace.get_current_span().is_recording()) is False


async def test_an_errors_type_has_its_module(traced, spans):
    with pytest.raises(struct.error):
        await traced().run(struct.unpack, "i", b"")
    [span] = spans()
    assert span.attributes["error.type"] == "struct.error"
    assert span.events[0].attributes["exception.type"] == "struct.error"
