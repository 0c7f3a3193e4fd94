"""Tasks that log and trace. Each imports what it uses, so tests can see what a worker loads."""

import sys
import time

from support.tasks import hold, note


def loaded(*packages):
    return [name for name in packages if name in sys.modules]


def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def tracer():
    from opentelemetry import trace

    return trace.get_tracer("library", "1.2", attributes={"team": "images"})


def open_spans(count=1, gate=None):
    for number in range(count):
        tracer().start_span("inner", attributes={"number": number}).end()
    if gate is not None:
        hold(gate)


def open_seeded_span():
    import random

    random.seed(0)
    open_spans()


def open_detailed_spans():
    import enum

    from opentelemetry import trace

    colour = enum.StrEnum("Colour", ["red"]).red
    with tracer().start_as_current_span("outer", kind=trace.SpanKind.CLIENT) as outer:
        link = trace.Link(outer.get_span_context(), {"why": "test"})
        with tracer().start_as_current_span(colour, links=[link]) as inner:
            inner.set_attributes({"colour": colour, "sizes": [1, 2], "flag": True, "ratio": 0.5})
            inner.add_event("happened", {"count": 3})
            inner.set_status(trace.StatusCode.ERROR, colour)
    tracer().start_span(404).end()


def context_seen():
    from opentelemetry import baggage, trace

    ids = trace.get_current_span().get_span_context()
    return ids.trace_id, ids.span_id, dict(baggage.get_all())


def context_seen_after(gate):
    hold(gate)
    return context_seen()


async def context_seen_later(gate):
    import asyncio

    return await asyncio.to_thread(context_seen_after, gate)


def leave_baggage():
    from opentelemetry import baggage, context

    context.attach(baggage.set_baggage("left", "behind"))


def install_own_provider(path):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class Exporter(SpanExporter):
        def export(self, spans):
            for span in spans:
                note(path, span.parent.span_id)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(Exporter(), schedule_delay_millis=3_600_000))
    trace.set_tracer_provider(provider)


def count_and_trace():
    import prometheus_client

    prometheus_client.Counter("own", "A counter that the application made.").inc()
    open_spans()


def log(level, message, *args, count=1, **options):
    import logging

    for _ in range(count):
        logging.getLogger("app.tasks").log(level, message, *args, **options)


def log_oddities():
    import logging
    import threading

    try:
        raise LookupError("no such row")
    except LookupError:
        extra = {"lock": threading.Lock(), "ids": [1, 2], "trace_id": "mine"}
        logging.getLogger("app.tasks").exception("%s and 100%%", "x" * 100_000, extra=extra)


def log_in_a_span():
    with tracer().start_as_current_span("inner"):
        log(30, "inside")


def configure_logging():
    import logging

    logging.basicConfig(level=logging.DEBUG, force=True)
    log(30, "starting")
