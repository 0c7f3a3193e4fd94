"""`instrument`: attaches the hooks for metrics, spans and logs to a pool."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from prometheus_client import REGISTRY, CollectorRegistry

from ..hooks import Hook
from ._logs.hook import Logs
from ._metrics.families import families_of
from ._metrics.hook import Metrics
from ._shared import Shared, check_pool
from ._task_metrics.hook import TaskMetrics
from ._tracing.hook import Tracing

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from .. import Executor, Pool

# Weak on both sides, since the state leads to the pool's listeners, which may refer to the pool.
_by_pool: weakref.WeakValueDictionary[object, Shared] = weakref.WeakValueDictionary()


class Instrumentation:
    """What `instrument` returns. `close()`, or leaving a `with` block, disconnects it."""

    __module__ = "glasspool.telemetry"

    def __init__(self, shared: Shared, keys: list[object]) -> None:
        self._shared, self._keys = shared, keys
        shared.handles.update(keys)

    def close(self) -> None:
        """Disconnect each part that no other handle of the same pool has asked for."""
        handles = self._shared.handles
        while self._keys:
            handles[key := self._keys.pop()] -= 1
            if not handles[key]:
                del handles[key]
                _, detach = self._shared.hooks.pop(key)
                detach()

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
    console: bool = False,
    buckets: Sequence[float] | None = None,
) -> Instrumentation:
    """Give a pool Prometheus metrics, a span for each task, and logs.

    Args:
        pool: It may be running or not yet started. A second call counts nothing twice.
        registry: By default the global one. Pools with the same name share their series in it.
        tracer_provider: By default the global one. A second one for a pool raises `ValueError`.
        metrics: False leaves out metrics, the pool's and those of its tasks.
        traces: False leaves out spans.
        logs: False leaves out incident logs and the records of tasks.
        console: True lets the `glasspool` command of the same user see the pool while it runs.
        buckets: The histograms' upper bounds in seconds; by default 20, from 100 µs to 10 minutes.
            The first pool in a registry sets them, and different ones raise `ValueError`.
    """
    check_pool(pool)
    shared = _by_pool.setdefault(weakref.ref(pool), Shared())
    tracing, _ = shared.hooks.get("traces", (None, None))
    if traces and isinstance(tracing, Tracing) and tracer_provider not in (None, tracing.provider):
        raise ValueError(f"Pool {pool.name!r} is already traced with another tracer_provider")
    wanted: dict[object, Hook] = {}
    if metrics:
        registry = REGISTRY if registry is None else registry
        wanted[registry] = Metrics(families_of(registry, buckets), shared)
        wanted["task metrics"] = TaskMetrics(shared)
    if traces:
        wanted["traces"] = Tracing(tracer_provider, shared)
    if logs:
        wanted["logs"] = Logs(shared)
    if console:
        from ._console.hook import Console
        from ._live.history import History

        wanted["history"] = history = History()
        wanted["console"] = Console(history, shared)
    for key, hook in wanted.items():
        if key not in shared.hooks:
            shared.hooks[key] = hook, pool.attach(hook)
    return Instrumentation(shared, list(wanted))
