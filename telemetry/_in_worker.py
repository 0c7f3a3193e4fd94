"""Telemetry's part in a worker. It loads logging and OpenTelemetry only when they are needed."""

from __future__ import annotations

import sys

from .._in_worker import current_job, process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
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


class _LoggingWatch:
    """An import finder that sets up forwarding as soon as `logging` has been imported."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name != "logging":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_forward(module: Any) -> None:
            execute(module)
            _forward_logs()

        spec.loader.exec_module = execute_and_forward
        found: ModuleSpec = spec
        return found


_watch = _LoggingWatch()


def _forward_logs() -> None:
    from ._worker_logs import forward

    forward(_levels)


def configure(levels: object, send: Callable[[object], None]) -> None:
    global _send, _levels
    _send, _levels = send, levels
    if "logging" in sys.modules:
        __import__("logging")  # Waits for a task's thread that is still importing it.
        _forward_logs()
    elif _watch not in sys.meta_path:
        sys.meta_path.insert(1, _watch)


def scope(context: Any) -> Any:
    from . import _worker_spans

    return _worker_spans.Scope(context)


def close() -> None:
    if (trace := sys.modules.get("opentelemetry.trace")) is not None:
        getattr(trace.get_tracer_provider(), "force_flush", bool)()
