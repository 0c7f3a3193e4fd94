"""Telemetry's part in a worker. It loads logging and OpenTelemetry only when they are needed."""

from __future__ import annotations

import sys

from .._in_worker import current_job, process
from .._worker.imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LIMITS = {"spans": 1000, "logs": 10_000}  # For each task.

_send: Callable[[object], None]
_levels: Any = None


def send(kind: str, make: Callable[[], object]) -> None:
    """Past the task's limit the record is not made, and only its loss is reported."""
    count = 0
    if job := current_job():
        counts = vars(job).setdefault("records", {})
        count = counts[kind] = counts.get(kind, 0) + 1
    if process.is_worker:
        _send((kind, make() if count <= LIMITS[kind] else None))


def _forward_logs(_: object) -> None:
    from ._worker_logs import forward

    forward(_levels)


def configure(levels: object, send: Callable[[object], None]) -> None:
    global _send, _levels
    _send, _levels = send, levels
    after_import("logging", _forward_logs)


def scope(context: Any) -> Any:
    from . import _worker_spans

    return _worker_spans.Scope(context)


def close() -> None:
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        getattr(trace.get_tracer_provider(), "force_flush", bool)()
