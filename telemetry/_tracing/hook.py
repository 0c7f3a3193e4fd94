"""A span for each task. The parent owns it, so it survives the worker."""

import sys
from typing import Any

from opentelemetry import baggage, trace
from opentelemetry.trace import StatusCode, Tracer, TracerProvider

from ...events import TaskFinished
from ...hooks import Hook, PoolView
from .._shared import Shared

# Span names become series in many tracing systems, so callers must not be able to choose them.
UNKNOWN = "unknown task"


class Tracing(Hook):
    worker_module = __package__
    needs_caller_context = False

    def __init__(self, provider: TracerProvider | None, shared: Shared) -> None:
        self.provider = provider
        self._shared, self._spans = shared, shared.spans
        self._limits: dict[str, int | None] | None = None  # For the spans that tasks open.
        self._tracer: Tracer | None = None
        self._last_ended = 0
        # Set by running tasks. They are added last, so that a full span still has the pool's.
        self._own_attributes: dict[int, dict[str, Any]] = {}
        self._listening = False

    def attached(self, pool: PoolView) -> None:
        self._pool = pool
        # Loads a provider that the environment names, so that `submitted` can see it.
        trace.get_tracer_provider()

    def worker_settings(self) -> object:
        return self._limits

    def submitted(self, task: str, task_id: int) -> object:
        tracer = self._tracer
        if tracer is None:
            # The global provider may be set at any time. The public getter would read the
            # environment for each task.
            if self.provider is None and trace._TRACER_PROVIDER is None:
                return None
            tracer = self._activate()
        attributes: dict[str, str | int] = {
            "code.function.name": task,
            "glasspool.pool.name": self._pool.name,
            "glasspool.task.id": task_id,
        }
        span = tracer.start_span(task, attributes=attributes)
        ids = span.get_span_context()
        if not ids.is_valid:
            return None
        if is_recording := span.is_recording():
            self._spans[task_id] = span
        state = ids.trace_state.to_header() if ids.trace_state else ""
        items = {key: str(value) for key, value in baggage.get_all().items()}
        sent_ids = ids.trace_id, ids.span_id, int(ids.trace_flags), state
        return sent_ids, items, task_id if is_recording else None

    def _activate(self) -> Tracer:
        from .span_transfer import limits_of

        self.provider = self.provider or trace.get_tracer_provider()
        tracer = self.provider.get_tracer("glasspool")
        self._limits = limits_of(tracer)
        if not self._listening:  # Two threads may submit their first tasks at once.
            self._listening = True
            self._pool.on("task:finished", self._end)
        self._tracer = tracer
        return tracer

    def _end(self, event: TaskFinished) -> None:
        if (span := self._spans.get(event.task_id)) is None:
            return
        # A span is kept until the next ends, since the metrics' listener may still need its ids.
        self._spans.pop(self._last_ended, None)
        self._last_ended = event.task_id
        attributes: dict[str, Any] = {
            "glasspool.task.outcome": event.outcome,
            "glasspool.task.wait": event.wait,
        }
        for name, value in event.labels.items():
            attributes[f"glasspool.label.{name}"] = value
        if event.worker is not None and event.cpu is not None:
            attributes["glasspool.task.cpu"] = event.cpu
        if event.memory is not None:
            attributes["glasspool.task.memory"] = event.memory
        if event.batch_size:
            attributes["glasspool.task.batch_size"] = event.batch_size
        if not event.known:
            span.update_name(UNKNOWN)
            attributes["code.function.name"] = UNKNOWN
        if event.pid is not None:
            attributes["glasspool.worker.pid"] = event.pid
            if event.node:
                attributes["glasspool.worker.node"] = event.node
        if error := event.error:
            attributes["error.type"] = error.qualified_name
            if error.reason:
                kind = "reject.reason" if event.outcome == "rejected" else "crash.cause"
                attributes[f"glasspool.{kind}"] = error.reason
            if error.signal:
                attributes["glasspool.crash.signal"] = error.signal
            details = {"exception.type": error.qualified_name, "exception.message": error.message}
            if error.stack:
                details["exception.stacktrace"] = error.stack
            span.add_event("exception", details)
            span.set_status(StatusCode.ERROR, error.message)
        span.set_attributes(attributes)
        if own := self._own_attributes.pop(event.task_id, None):
            self._add_those_that_fit(span, own)
        span.end()

    def _add_those_that_fit(self, span: Any, attributes: dict[str, Any]) -> None:
        present = getattr(span, "attributes", ())  # Only the SDK's spans show theirs.
        new = [pair for pair in attributes.items() if pair[0] not in present]
        span.set_attributes(dict(new[: max(self._max_attributes() - len(present), 0)]))

    def _max_attributes(self) -> int:
        limit = (self._limits or {}).get("max_span_attributes")
        return sys.maxsize if limit is None else limit

    def received(self, task: str | None, task_id: int | None, record: Any) -> None:
        """A change to a task's span, or a span that it opened. None is a dropped span."""
        from .span_transfer import deliver

        if record is None:
            self._shared.dropped["spans"] += 1
        elif isinstance(record, tuple):
            self._change(*record)
        elif self._tracer is not None:
            deliver(record, self._tracer)

    def _change(self, task_id: int, method: str, args: Any) -> None:
        from .span_transfer import from_ids

        span = self._spans.get(task_id)
        if span is None or not span.is_recording():
            return  # The task has timed out or been cancelled, and has not stopped yet.
        if method == "set_attributes":
            own = self._own_attributes.setdefault(task_id, {})
            for key, value in args[0].items():
                if key in own or len(own) < self._max_attributes():
                    own[key] = value
        elif method == "set_status":
            span.set_status(StatusCode.ERROR, *args)
        elif method == "add_link":
            span.add_link(from_ids(args[0]), args[1])
        else:
            span.add_event(*args)

    def detached(self) -> None:
        self._own_attributes.clear()
        self._spans.pop(self._last_ended, None)
        while self._spans:
            self._spans.popitem()[1].end()
