"""`instrument`: connects metrics, spans and logs to a pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from prometheus_client import REGISTRY, CollectorRegistry

from .._engine.core import Core
from .._lazy import public
from ._families import families_of
from ._logs import Logs
from ._metrics import Metrics
from ._tracing import Tracing

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider

    from .._api.executor import Executor
    from .._api.pool import Pool


def core_of(target: Pool | Executor) -> Core:
    if not isinstance(core := getattr(target, "_core", None), Core):
        raise TypeError(f"Expected a glasspool Pool or Executor, not {type(target).__name__}")
    return core


class _Observer:
    """All of one pool's telemetry. Handles share its parts, so nothing is counted twice."""

    def __init__(self) -> None:
        self.dropped: Counter[str] = Counter()
        self.spans: dict[int, Span] = {}  # By task id. Metrics take their exemplars from them.
        self.metrics: dict[CollectorRegistry, Metrics] = {}
        self.tracing: Tracing | None = None
        self.logs: Logs | None = None
        self.users: Counter[Metrics | Tracing | Logs] = Counter()
        self._settings: tuple[str, tuple[object, object]] = (
            "glasspool.telemetry._in_worker",
            (None, None),
        )

    def context(self, task: str, task_id: int) -> object | None:
        return self.tracing and self.tracing.begin(task, task_id)

    def published(self) -> None:
        for metrics in self.metrics.values():
            metrics.flush()

    def settings(self) -> tuple[str, object]:
        levels = self.logs and self.logs.levels()
        limits = self.tracing and self.tracing.limits
        module, (sent_levels, sent_limits) = self._settings
        if levels is not sent_levels or limits is not sent_limits:
            self._settings = module, (levels, limits)
        return self._settings

    def receive(self, task: str | None, task_id: int, record: Any) -> None:
        kind, data = record
        if data is None:
            self.dropped[kind] += 1
        elif kind == "spans" and self.tracing:
            self.tracing.accept(data)
        elif kind == "logs" and self.logs:
            self.logs.accept(task, task_id, data)

    def pulse(self) -> None:
        for metrics in list(self.metrics.values()):
            metrics.refresh()
        if self.logs:
            self.logs.report_slow_tasks()

    def release(self, part: Metrics | Tracing | Logs) -> None:
        self.users[part] -= 1
        if self.users[part]:
            return
        del self.users[part]
        part.close()
        self.metrics = {key: kept for key, kept in self.metrics.items() if kept is not part}
        self.tracing = None if part is self.tracing else self.tracing
        self.logs = None if part is self.logs else self.logs


@public
class Instrumentation:
    """What `instrument` returns. `close()`, or leaving a `with` block, disconnects it."""

    def __init__(self, observer: _Observer, parts: list[Metrics | Tracing | Logs]) -> None:
        self._observer = observer
        self._parts = parts
        observer.users.update(parts)

    def close(self) -> None:
        while self._parts:
            self._observer.release(self._parts.pop())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def instrument(
    pool: Pool | Executor,
    *,
    registry: CollectorRegistry | None = None,
    tracer_provider: TracerProvider | None = None,
    metrics: bool = True,
    traces: bool = True,
    logs: bool = True,
    buckets: Sequence[float] | None = None,
) -> Instrumentation:
    """Give a pool, started or not, Prometheus metrics, a span per task, and logs.

    The defaults are the global registry and tracer provider. `buckets` are the histograms'
    upper bounds in seconds, and are shared by all the pools of a registry.
    """
    core = core_of(pool)
    observer = core.observer if isinstance(core.observer, _Observer) else _Observer()
    if traces and observer.tracing and tracer_provider not in (None, observer.tracing.provider):
        raise ValueError(f"Pool {pool.name!r} is already traced with another tracer_provider")
    parts: list[Metrics | Tracing | Logs] = []
    if metrics:
        registry = REGISTRY if registry is None else registry
        families = families_of(registry, buckets)
        if registry not in observer.metrics:
            added = Metrics(core, families, observer.spans, observer.dropped)
            # A new table, since an executor's thread may be reading the old one.
            observer.metrics = {**observer.metrics, registry: added}
        parts.append(observer.metrics[registry])
    if traces:
        observer.tracing = observer.tracing or Tracing(core, tracer_provider, observer.spans)
        parts.append(observer.tracing)
    if logs:
        observer.logs = observer.logs or Logs(core)
        parts.append(observer.logs)
    core.observer = observer
    return Instrumentation(observer, parts)
