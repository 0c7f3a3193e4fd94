"""In a worker, stands for the task's span, which the parent owns."""

from collections.abc import Mapping
from time import time_ns
from typing import Any

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import NonRecordingSpan, SpanContext, Status, StatusCode

from ...hooks import WorkerView
from .span_transfer import plain, text, to_ids


class TaskSpan(NonRecordingSpan):
    """Sends each change as it is made, so that it arrives even if the worker is killed.

    The pool names and ends the span, and only the task's outcome can make it a success.
    """

    def __init__(self, context: SpanContext, task_id: int, worker: WorkerView) -> None:
        super().__init__(context)
        self._task_id, self._worker = task_id, worker

    def _send(self, method: str, *args: object) -> None:
        self._worker.send((self._task_id, method, args))

    def is_recording(self) -> bool:
        return True

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._send("set_attributes", _attributes(attributes))

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._send("add_event", text(name), _attributes(attributes), int(timestamp or time_ns()))

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        self._send("add_link", to_ids(context), _attributes(attributes))

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if status is StatusCode.ERROR:
            self._send("set_status", plain(description))

    record_exception: Any = Span.record_exception  # The SDK's, which only calls `add_event`.


def _attributes(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    """Leaves out values of a type that no attribute can have."""
    return {key: value for key, value in plain(attributes or {}).items() if value is not None}
