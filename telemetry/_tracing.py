"""A span for each task. The parent owns it, so it survives the worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from .._engine.core import Core
from ..events import TaskFinished

# Span names become series in many tracing systems, so callers must not be able to choose them.
UNKNOWN = "unknown task"


class Tracing:
    def __init__(self, pool: Core, provider: TracerProvider | None, spans: dict[int, Span]) -> None:
        self.provider = provider
        self.limits: dict[str, int | None] | None = None  # For the spans that tasks open.
        self._pool = pool
        self._name = pool.name
        self._tracer: Tracer | None = None
        self._spans = spans
        self._last_ended = 0
        self._unsubscribe: Callable[[], None] | None = None
        # Loads a provider that the environment names, so that `begin` can see it.
        trace.get_tracer_provider()

    def begin(self, task: str, task_id: int) -> object | None:
        tracer = self._tracer
        if tracer is None:
            # The global provider may be set at any time. The public getter would read the
            # environment for each task.
            if self.provider is None and trace._TRACER_PROVIDER is None:
                return None
            tracer = self._activate()
        attributes: dict[str, str | int] = {
            "code.function.name": task,
            "glasspool.pool.name": self._name,
            "glasspool.task.id": task_id,
        }
        span = tracer.start_span(task, attributes=attributes)
        ids = span.get_span_context()
        if not ids.is_valid:
            return None
        if span.is_recording():
            self._spans[task_id] = span
        state = ids.trace_state.to_header() if ids.trace_state else ""
        luggage = {key: str(value) for key, value in baggage.get_all().items()}
        return ids.trace_id, ids.span_id, int(ids.trace_flags), state, luggage

    def _activate(self) -> Tracer:
        from ._span_transfer import limits_of

        self.provider = self.provider or trace.get_tracer_provider()
        self._unsubscribe = self._unsubscribe or self._pool.bus.subscribe(
            "task:finished", self._end
        )
        tracer = self.provider.get_tracer("glasspool")
        self.limits = limits_of(tracer)
        self._tracer = tracer
        return tracer

    def _end(self, event: TaskFinished) -> None:
        if (span := self._spans.get(event.task_id)) is None:
            return
        # Each is kept until the next ends, for exemplars: the metrics' listener may come later.
        self._spans.pop(self._last_ended, None)
        self._last_ended = event.task_id
        attributes: dict[str, Any] = {
            "glasspool.task.outcome": event.outcome,
            "glasspool.task.wait": event.wait,
        }
        if not event.known:
            span.update_name(UNKNOWN)
            attributes["code.function.name"] = UNKNOWN
        if event.pid is not None:
            attributes["glasspool.worker.pid"] = event.pid
            if node := self._pool.node_of(event.worker):
                attributes["glasspool.worker.node"] = node
        if error := event.error:
            attributes["error.type"] = error.type_name
            if error.reason:
                kind = "reject.reason" if event.outcome == "rejected" else "crash.cause"
                attributes[f"glasspool.{kind}"] = error.reason
            if error.signal:
                attributes["glasspool.crash.signal"] = error.signal
            details = {"exception.type": error.type_name, "exception.message": error.message}
            if error.stack:
                details["exception.stacktrace"] = error.stack
            span.add_event("exception", details)
            span.set_status(StatusCode.ERROR, error.message)
        span.set_attributes(attributes)
        span.end()

    def accept(self, data: Any) -> None:
        """A span that a task opened has ended."""
        from ._span_transfer import deliver

        if self._tracer is not None:
            deliver(data, self._tracer)

    def close(self) -> None:
        if self._unsubscribe:
            self._unsubscribe()
        self._spans.pop(self._last_ended, None)
        while self._spans:
            self._spans.popitem()[1].end()
