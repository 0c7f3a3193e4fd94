"""In a worker, makes the task's span current, and sends the spans that it opens to the parent."""

import os
import threading
from typing import Any

from opentelemetry import baggage, context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

from ...hooks import WorkerView
from .span_transfer import Ids, from_ids, has_no_processor, limits_of, to_data, to_ids
from .task_span import TaskSpan

# For each task. A batch processor's queue is bounded, so more would push out other tasks' spans.
MAX_SPANS = 1000

_EMPTY = context.Context()
_lock = threading.Lock()
_has_provider = False
_limits: dict[str, int | None] = {}  # Those of the provider, if its spans go to the parent.


class _SystemIds(IdGenerator):
    """The default draws on `random`, so a task that seeds it would repeat span ids."""

    def generate_span_id(self) -> int:
        return int.from_bytes(os.urandom(8)) or 1

    def generate_trace_id(self) -> int:
        return int.from_bytes(os.urandom(16)) or 1


class _Forwarder(SpanProcessor):
    def __init__(self, worker: WorkerView) -> None:
        self._worker = worker

    def on_end(self, span: ReadableSpan) -> None:
        count = 0
        if (data := self._worker.task_data()) is not None:
            count = data["spans"] = data.get("spans", 0) + 1
        self._worker.send(to_data(span) if count <= MAX_SPANS else None)


def _ensure_provider(worker: WorkerView) -> None:
    """At the first traced task, so that the module and initializer could set their own."""
    global _has_provider, _limits
    with _lock:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            sampler = ParentBased(ALWAYS_ON)
            trace.set_tracer_provider(TracerProvider(sampler, Resource.get_empty(), False))
        # This is the provider set above, or one that OTEL_PYTHON_TRACER_PROVIDER has made.
        provider = trace.get_tracer_provider()
        if isinstance(provider, TracerProvider) and has_no_processor(provider):
            provider.id_generator = _SystemIds()  # type: ignore[assignment]
            provider.add_span_processor(_Forwarder(worker))
            _limits = limits_of(provider)
        _has_provider = True


class Scope:
    def __init__(self, carried: Any, limits: dict[str, Any] | None, worker: WorkerView) -> None:
        if not _has_provider:
            _ensure_provider(worker)
        _limits.update(limits or ())
        ids, items, task_id = carried  # With no id, the task's span is not being recorded.
        span = (
            TaskSpan(from_ids(ids), task_id, worker)
            if task_id
            else trace.NonRecordingSpan(from_ids(ids))
        )
        self._context = trace.set_span_in_context(span, _EMPTY)
        for key, value in items.items():
            self._context = baggage.set_baggage(key, value, self._context)

    def __enter__(self) -> None:
        self._token: Any = context.attach(self._context)

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)


def current_ids() -> Ids | None:
    ids = trace.get_current_span().get_span_context()
    return to_ids(ids) if ids.is_valid else None
