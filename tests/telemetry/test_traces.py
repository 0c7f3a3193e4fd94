import time

import anyio
import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode

from glasspool import QueueFullError, TaskTimeoutError, UnknownTaskError, WorkerCrashError
from glasspool.telemetry import instrument
from support import tasks
from support import telemetry_tasks as traced
from support.calls import calls_to, lines, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


@pytest.fixture
def trace_pool(make_pool, registry, provider):
    def make(*module, **options):
        pool = make_pool(*module, **options)
        instrument(pool, registry=registry, tracer_provider=provider)
        return pool

    return make


def exception_of(span):
    assert span.status.status_code is StatusCode.ERROR
    [event] = span.events
    assert event.name == "exception"
    assert event.attributes["exception.type"] == span.attributes["error.type"]
    return event.attributes


async def test_a_task_has_one_span_under_its_callers(make_either, provider, spans):
    target, pool = make_either(name="images")
    events = Recorder(pool)
    instrument(target, tracer_provider=provider, metrics=False)
    with provider.get_tracer("app").start_as_current_span("request") as request:
        await pool.run(tasks.add, "secret ", "argument")
    [span], [event] = spans("support.tasks.add"), events.of("task:finished")
    assert span.parent == request.get_span_context()
    assert (span.kind, span.status.status_code) == (SpanKind.INTERNAL, StatusCode.UNSET)
    assert (span.end_time - span.start_time) / 1e9 >= event.duration
    assert not span.events
    assert span.attributes == {
        "code.function.name": "support.tasks.add",
        "glasspool.pool.name": "images",
        "glasspool.task.id": event.task_id,
        "glasspool.task.outcome": "ok",
        "glasspool.task.wait": event.wait,
        "glasspool.task.cpu": event.cpu,
        "glasspool.worker.pid": event.pid,
        **({} if event.memory is None else {"glasspool.task.memory": event.memory}),
    }


async def test_a_failed_tasks_span_has_the_workers_stack(make_either, provider, spans, tmp_path):
    target, pool = make_either(kill_timeout=30)
    instrument(target, tracer_provider=provider, metrics=False)
    with pytest.raises(KeyError):
        await pool.run(tasks.fail, KeyError, "missing")
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.poll_cancel, tasks.Gate(tmp_path), timeout=0.1)
    with pytest.raises(WorkerCrashError):
        await pool.run(tasks.segfault)
    error, timeout, crash = spans()
    for span, outcome, kind, where in (
        (error, "error", "KeyError", "raise kind(*args)"),
        (timeout, "timeout", "glasspool.TaskTimeoutError", "in poll_cancel"),
        (crash, "crash", "glasspool.WorkerCrashError", "in segfault"),
    ):
        assert span.attributes["glasspool.task.outcome"] == outcome
        assert span.attributes["error.type"] == kind
        assert where in exception_of(span)["exception.stacktrace"]
    assert crash.attributes["glasspool.crash.cause"] == "signal"
    assert crash.attributes["glasspool.crash.signal"] == "SIGSEGV"


async def test_refused_and_cancelled_tasks_have_spans(trace_pool, spans, tmp_path):
    async with calls_to(pool := trace_pool(max_queue=0), tmp_path) as calls:
        held = await calls.hold()
        with pytest.raises(QueueFullError):
            await pool.run(tasks.add, 1, 2)
        await held.cancel()
    refused, cancelled = spans()
    assert exception_of(refused)["exception.type"] == "glasspool.QueueFullError"
    assert refused.attributes["glasspool.reject.reason"] == "queue-depth"
    assert "glasspool.worker.pid" not in refused.attributes
    assert cancelled.attributes["glasspool.task.outcome"] == "cancelled"
    assert cancelled.status.status_code is StatusCode.UNSET


async def test_chunks_and_streams_have_spans_under_their_caller(trace_pool, provider, spans):
    pool = trace_pool()
    with provider.get_tracer("app").start_as_current_span("request") as request:
        await pool.map(abs, range(6), chunksize=2)
        async with pool.stream(range, 3) as items:
            assert [item async for item in items] == [0, 1, 2]
    assert [span.name for span in spans()] == [*["builtins.abs"] * 3, "builtins.range", "request"]
    assert {span.parent.span_id for span in spans()[:-1]} == {request.context.span_id}


async def test_each_batched_item_has_a_span_under_its_own_caller(trace_pool, provider, spans):
    echo = trace_pool().batched(tasks.echo, max_size=2, max_wait=1000)

    async def request():
        with provider.get_tracer("app").start_as_current_span("request"):
            await echo(1)

    async with anyio.create_task_group() as group:
        group.start_soon(request)
        group.start_soon(request)
    items, requests = spans()[:2], spans()[2:]
    assert {span.parent.span_id for span in items} == {span.context.span_id for span in requests}
    assert [span.attributes["glasspool.task.batch_size"] for span in items] == [2, 2]


async def test_callers_cannot_choose_span_names(trace_pool, spans, tmp_path):
    async with calls_to(pool := trace_pool("support.tasks", max_queue=0), tmp_path) as calls:
        with pytest.raises(UnknownTaskError):
            await pool.run("made-up-1")
        await calls.hold()
        for name in "made-up-2", "times":
            with pytest.raises(QueueFullError):
                await pool.run(name)
        names = ["unknown task", "unknown task", "times"]
        assert [span.name for span in spans()] == names
        assert [span.attributes["code.function.name"] for span in spans()] == names
        assert "made-up-1" in exception_of(spans()[0])["exception.message"]


async def test_context_and_baggage_reach_the_task_and_do_not_linger(make_either, provider, spans):
    target, pool = make_either()
    handle = instrument(target, tracer_provider=provider, metrics=False)
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    seen = await pool.run(traced.context_seen)
    await pool.run(traced.leave_baggage)
    context.detach(token)
    assert seen == (spans()[0].context.trace_id, spans()[0].context.span_id, {"tenant": "acme"})
    seen = await pool.run(traced.context_seen)
    assert seen == (spans()[2].context.trace_id, spans()[2].context.span_id, {})
    handle.close()
    assert await pool.run(traced.context_seen) == (0, 0, {})


async def test_concurrent_tasks_each_see_their_own_context(trace_pool, spans, tmp_path):
    async with calls_to(trace_pool(concurrency=4), tmp_path) as calls:
        held = [
            await calls.hold(fn)
            for fn in [traced.context_seen_after, traced.context_seen_later] * 2
        ]
        for call in held:
            call.gate.open()
            _, span_id, _ = await call
            assert span_id == spans()[-1].context.span_id


async def test_a_tasks_own_spans_arrive_whole(make_either, provider, spans):
    target, pool = make_either()
    instrument(target, tracer_provider=provider, metrics=False)
    await pool.run(traced.open_detailed_spans)
    inner, outer, numbered, task = spans()
    assert (inner.name, outer.name, numbered.name) == ("red", "outer", "404")
    assert (inner.parent, outer.parent) == (outer.context, task.context)
    assert inner.attributes == {"colour": "red", "sizes": (1, 2), "flag": True, "ratio": 0.5}
    assert [(e.name, e.attributes) for e in inner.events] == [("happened", {"count": 3})]
    assert [(x.context, x.attributes) for x in inner.links] == [(outer.context, {"why": "test"})]
    assert (inner.status.status_code, inner.status.description) == (StatusCode.ERROR, "red")
    assert (outer.kind, outer.resource) == (SpanKind.CLIENT, task.resource)
    scope = outer.instrumentation_scope
    assert (scope.name, scope.version) == ("library", "1.2")
    assert scope.attributes == {"team": "images"}
    assert task.start_time < outer.start_time <= inner.end_time < task.end_time

    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    [resource] = encode_spans(spans()).resource_spans
    assert [len(scope.spans) for scope in resource.scope_spans] == [3, 1]


async def test_a_span_is_sent_as_it_ends_so_a_kill_cannot_lose_it(trace_pool, spans, tmp_path):
    async with calls_to(trace_pool()) as calls:
        running = await calls.run(traced.open_spans, 1, tasks.Gate(tmp_path))
        await until(lambda: spans("inner"))
        assert not running.done


async def test_seeding_random_in_tasks_repeats_no_span_id(trace_pool, spans):
    await trace_pool().map(lambda _: traced.open_seeded_span(), range(3))
    assert len({span.context.span_id for span in spans("inner")}) == 3


async def test_spans_past_a_tasks_cap_are_dropped_and_counted(trace_pool, spans, scrape):
    pool = trace_pool()
    await pool.run(traced.open_spans, 1007)
    await pool.run(traced.open_spans, 1)
    assert [span.attributes["number"] for span in spans("inner")] == [*range(1000), 0]
    assert scrape()("telemetry_dropped_total", kind="spans") == 7


async def test_a_provider_that_the_environment_names_loses_no_span(trace_pool, spans):
    await trace_pool(env={"OTEL_PYTHON_TRACER_PROVIDER": "sdk_tracer_provider"}).run(
        traced.open_spans
    )
    assert len(spans("inner")) == 1


async def test_a_workers_own_provider_is_kept_and_flushed(trace_pool, spans, tmp_path):
    path = tmp_path / "parents"
    async with trace_pool(initializer=traced.install_own_provider, initargs=(path,)) as pool:
        await pool.run(traced.open_spans)
    [task] = spans()
    assert lines(path) == [str(task.context.span_id)]


@pytest.mark.parametrize("traced_first", [False, True])
async def test_sampled_spans_leave_exemplars(
    make_pool, registry, scrape, provider, spans, traced_first
):
    def exemplars(name, **labels):
        found = [sample.exemplar for sample in scrape().find(name, **labels) if sample.exemplar]
        return [int(exemplar.labels["trace_id"], 16) for exemplar in found]

    pool = make_pool()
    if traced_first:
        instrument(pool, tracer_provider=provider, metrics=False)
        await pool.run(tasks.add, 1, 2)
    instrument(pool, registry=registry, tracer_provider=provider)
    await pool.run(time.sleep, 0)
    trace_id = spans()[-1].context.trace_id
    assert exemplars("task_duration_seconds_bucket") == [trace_id]
    assert exemplars("queue_wait_seconds_bucket") == [trace_id]
    with pytest.raises(ValueError):
        await pool.run(tasks.fail)
    trace_id = spans()[-1].context.trace_id
    assert exemplars("task_failures_total") == exemplars("tasks_total") == [trace_id]


async def test_an_unsampled_task_leaves_no_span_or_exemplar(make_pool, registry, scrape):
    instrument(
        pool := make_pool(),
        registry=registry,
        tracer_provider=TracerProvider(ALWAYS_OFF, shutdown_on_exit=False),
    )
    assert await pool.run(lambda: traced.tracer().start_span("inner").is_recording()) is False
    trace_id, _, _ = await pool.run(traced.context_seen)
    assert trace_id
    assert not any(sample.exemplar for sample in scrape().samples)


async def test_the_providers_span_limits_apply_in_workers(make_either, exporter, spans):
    def open_large_span():
        attributes = {f"key{n}": "abcdef" for n in range(300)}
        traced.tracer().start_span("large", attributes=attributes).end()

    target, pool = make_either()
    await pool.ready()
    for count, length in (200, 3), (20, 5):
        limits = SpanLimits(max_span_attributes=count, max_span_attribute_length=length)
        provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        with instrument(target, tracer_provider=provider, metrics=False, logs=False):
            await pool.run(open_large_span)
        assert list(spans("large")[-1].attributes.values()) == ["abcdef"[:length]] * count
