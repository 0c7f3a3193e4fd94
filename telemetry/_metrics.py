"""Counts one pool's events into Prometheus metrics."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from typing import get_args

from opentelemetry.trace import Span
from prometheus_client import Histogram

from .. import events
from .._engine.core import Core
from ._families import Families, lock
from ._gauges import set_gauges

MAX_TASK_LABELS = 100
OTHER = "other"

_FAILURES = ("error", "timeout", "crash", "rejected")
_SIGNALS = ("SIGKILL", "SIGSEGV", "SIGABRT", "other")
_CRASHES = {
    "exit": ("none",),
    "signal": _SIGNALS,
    "memory-limit": ("SIGKILL",),
    "start-failed": (*_SIGNALS, "none"),
    "killed": ("SIGKILL",),
    "node-lost": ("none",),
}


class _Observations:
    """A histogram's own cells, reached through its private attributes.

    The public `observe` takes one value, and 2 µs a call.
    """

    def __init__(self, histogram: Histogram) -> None:
        self.observe = histogram.observe
        self._bounds = histogram._upper_bounds
        self._sum = histogram._sum
        self._buckets = histogram._buckets

    def add(self, values: list[float]) -> None:
        self._sum.inc(sum(values))
        values.sort()
        start = 0
        while start < len(values):
            bucket = bisect_left(self._bounds, values[start])
            end = bisect_right(values, self._bounds[bucket], start)
            self._buckets[bucket].inc(end - start)
            start = end


class Metrics:
    """Makes no series, and so no metric file, until the pool starts in this process."""

    def __init__(
        self,
        pool: Core,
        families: Families,
        spans: dict[int, Span],
        dropped: Counter[str],
    ) -> None:
        self.pool = pool
        self._name = pool.name
        self._families = families
        self._spans = spans
        self._plain: list[events.TaskFinished] = []
        self._dropped = dropped
        self._durations: dict[str, _Observations] = {}
        self._counted = self._running_totals()
        self._bound = False
        self._subscriptions = [pool.bus.subscribe("pool:started", lambda _: self._bind())]
        if pool.stats().state not in ("new", "closed"):
            self._bind()

    def _bind(self) -> None:
        """Series exist at zero from the start, or `increase()` would miss the first incident."""
        families, name, on = self._families, self._name, self.pool.bus.subscribe
        with lock:
            if self._bound:
                return
            self._bound = True
            self._count = {
                outcome: families.tasks.labels(name, outcome).inc
                for outcome in get_args(events.Outcome)
            }
            self._add_cpu = families.cpu.labels(name).inc
            self._wait = _Observations(families.wait.labels(name))
            for reason in get_args(events.RejectReason):
                families.rejections.labels(name, reason)
            for reason in get_args(events.ExitReason):
                families.exits.labels(name, reason)
            for cause, signals in _CRASHES.items():
                for signal in signals:
                    families.crashes.labels(name, cause, signal)
            families.respawns.labels(name)
            families.startup.labels(name)
            families.pools.add(self)
        self._subscriptions += [
            on("task:finished", self._finished),
            on("worker:ready", self._worker_changed),
            on("worker:respawned", self._worker_changed),
            on("worker:crash", self._worker_changed),
            on("worker:exit", self._worker_changed),
            on("pool:closed", self._worker_changed),
        ]
        self.refresh()

    def _finished(self, event: events.TaskFinished) -> None:
        if (
            event.outcome == "ok"
            and event.task in self._durations
            and event.task_id not in self._spans
        ):
            self._plain.append(event)
        else:
            self._finished_otherwise(event)

    def flush(self) -> None:
        """Count the plain successes of a burst together, since each cell has a lock to take."""
        if not self._plain:
            return
        with lock:
            burst = self._plain[:]
            del self._plain[: len(burst)]
            durations: dict[str, list[float]] = {}
            waits, cpu = [], 0.0
            for event in burst:
                if event.task in durations:
                    durations[event.task].append(event.duration)
                else:
                    durations[event.task] = [event.duration]
                waits.append(event.wait)
                cpu += event.cpu
            for task, values in durations.items():
                self._durations[task].add(values)
            self._wait.add(waits)
            self._count["ok"](len(burst))
            if cpu:
                self._add_cpu(cpu)

    def _finished_otherwise(self, event: events.TaskFinished) -> None:
        exemplar = None
        if (span := self._spans.get(event.task_id)) and (
            ids := span.get_span_context()
        ).trace_flags.sampled:
            exemplar = {"trace_id": f"{ids.trace_id:032x}"}
        families, name, outcome = self._families, self._name, event.outcome
        task = self._label(event)
        if outcome in _FAILURES:
            self._count[outcome](1, exemplar)
            families.failures.labels(name, task, outcome).inc(1, exemplar)
        else:
            self._count[outcome](1)
        if outcome == "rejected" and event.error:
            families.rejections.labels(name, event.error.reason).inc(1, exemplar)
        if event.worker is not None:
            self._add_cpu(event.cpu)
            self._durations[task].observe(event.duration, exemplar)
        if event.worker is not None or event.wait:
            self._wait.observe(event.wait, exemplar)

    def _label(self, event: events.TaskFinished) -> str:
        task, seen = event.task, self._durations
        if task not in seen:
            if not event.known or len(seen) - (OTHER in seen) >= MAX_TASK_LABELS:
                task = OTHER
            if task not in seen:
                seen[task] = _Observations(self._families.duration.labels(self._name, task))
                for outcome in _FAILURES:
                    self._families.failures.labels(self._name, task, outcome)
        return task

    def _worker_changed(self, event: events.Event) -> None:
        families, name = self._families, self._name
        if isinstance(event, events.WorkerReady):
            families.startup.labels(name).observe(event.startup)
        elif isinstance(event, events.WorkerRespawned):
            families.respawns.labels(name).inc()
        elif isinstance(event, events.WorkerExit):
            families.exits.labels(name, event.reason).inc()
        elif isinstance(event, events.WorkerCrash):
            signal = event.signal if event.signal in _SIGNALS else event.signal and "other"
            families.crashes.labels(name, event.cause, signal or "none").inc()
        else:
            self.refresh()

    def _running_totals(self) -> dict[str, int]:
        bus, dropped = self.pool.bus, self._dropped
        return {
            "errors": bus.errors,
            "events": bus.dropped,
            "spans": dropped["spans"],
            "logs": dropped["logs"],
        }

    def refresh(self) -> None:
        """Gauges are set a few times a second and at each scrape, not with each task."""
        families, name = self._families, self._name
        with lock:
            if self not in families.pools:
                return
            self.flush()
            counted, self._counted = self._counted, self._running_totals()
            for kind, total in self._counted.items():
                labels = (name,) if kind == "errors" else (name, kind)
                counter = families.listener_errors if kind == "errors" else families.dropped
                counter.labels(*labels).inc(total - counted[kind])
            self._set_gauges()

    def _set_gauges(self) -> None:
        # Pools that share a name share their series, so their gauges are combined.
        namesakes = [other.pool for other in self._families.pools if other._name == self._name]
        set_gauges(self._families, self._name, namesakes)

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()
        with lock:
            if self._bound:
                self.refresh()
                self._families.pools.discard(self)
                self._set_gauges()
