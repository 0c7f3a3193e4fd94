"""Telemetry's part in a worker. It loads logging and OpenTelemetry only when they are needed."""

from __future__ import annotations

import sys

from .._in_worker import process
from .._platform.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_send: Callable[[object], None]
_levels: Any = None
_span_limits: Any = None


def send(kind: str, record: object) -> None:
    """A `record` of None reports that one was dropped."""
    if process.is_worker:
        _send((kind, record))


def _forward_logs(_: object) -> None:
    from ._worker_logs import forward

    forward(_levels)


def configure(values: tuple[object, object], send: Callable[[object], None]) -> None:
    global _send, _levels, _span_limits
    _send, (_levels, _span_limits) = send, values
    after_import("logging", _forward_logs)


def scope(context: Any) -> Any:
    from . import _worker_spans

    return _worker_spans.Scope(context, _span_limits)


def close() -> None:
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        getattr(trace.get_tracer_provider(), "force_flush", bool)()
