"""Spans. This is the hook's worker module, and it loads OpenTelemetry at the first traced task."""

import sys
from typing import Any

_settings: tuple[Any, Any]


def configure(limits: object, worker: object) -> None:
    global _settings
    _settings = limits, worker


def scope(context: Any) -> Any:
    from .in_worker import Scope

    return Scope(context, *_settings)


def close() -> None:
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        getattr(trace.get_tracer_provider(), "force_flush", bool)()
