"""Moves a finished span from a worker to the parent's span processor, keeping its ids.

The SDK has no supported way to accept a finished span, so all that relies on its inner workings
is in this module.
"""

from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, TraceFlags, Tracer, TraceState

Ids = tuple[int, int, int, str]


def to_ids(context: SpanContext) -> Ids:
    state = context.trace_state.to_header()
    return context.trace_id, context.span_id, int(context.trace_flags), state


def from_ids(ids: Ids) -> SpanContext:
    trace_id, span_id, flags, state = ids
    trace_state = TraceState.from_header([state]) if state else None
    return SpanContext(trace_id, span_id, False, TraceFlags(flags), trace_state)


def text(value: object) -> str:
    return str.__str__(value if isinstance(value, str) else str(value))


def plain(value: Any) -> Any:
    """The SDK lets subclasses through, such as enums, which the parent may be unable to import."""
    if hasattr(value, "items"):
        return {text(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, str):
        return text(value)
    kinds: tuple[Any, ...] = bool, int, float, bytes
    return next((kind(value) for kind in kinds if isinstance(value, kind)), None)


def to_data(span: ReadableSpan) -> dict[str, Any]:
    scope = span.instrumentation_scope
    return {
        "name": text(span.name),
        "context": to_ids(span.context),
        "parent": span.parent and to_ids(span.parent),
        "kind": span.kind.value,
        "attributes": plain(span.attributes),
        "events": [(text(e.name), plain(e.attributes), e.timestamp) for e in span.events],
        "links": [(to_ids(link.context), plain(link.attributes)) for link in span.links],
        "status": (span.status.status_code.value, plain(span.status.description)),
        "times": (span.start_time, span.end_time),
        "scope": (scope.name, scope.version, scope.schema_url, plain(scope.attributes))
        if scope
        else ("",),
    }


def has_no_processor(provider: TracerProvider) -> bool:
    return not provider._active_span_processor._span_processors


def limits_of(owner: Tracer | TracerProvider) -> dict[str, int | None]:
    """The fields of its `SpanLimits`. Changing a provider's also changes those of its tracers."""
    limits = getattr(owner, "_span_limits", None)  # Only the SDK's have any.
    return vars(limits) if limits else {}


def deliver(data: dict[str, Any], tracer: Tracer) -> None:
    # Only the SDK's tracer has a span processor.
    if (processor := getattr(tracer, "span_processor", None)) is None:
        return
    code, description = data["status"]
    span = ReadableSpan(
        name=data["name"],
        context=from_ids(data["context"]),
        parent=data["parent"] and from_ids(data["parent"]),
        resource=getattr(tracer, "resource", None),
        attributes=data["attributes"],
        events=[Event(*event) for event in data["events"]],
        links=[Link(from_ids(ids), attributes) for ids, attributes in data["links"]],
        kind=SpanKind(data["kind"]),
        status=trace.Status(trace.StatusCode(code), description),
        start_time=data["times"][0],
        end_time=data["times"][1],
        instrumentation_scope=InstrumentationScope(*data["scope"]),
    )
    processor.on_end(span)
