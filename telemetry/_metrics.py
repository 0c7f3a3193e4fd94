"""Counts one pool's events into Prometheus metrics."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from typing import get_args

from prometheus_client import Histogram

from .. import events
from .._pool import Pool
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
    """A histogram's own cells, reached directly: its `observe` alone would take 2 µs a call."""

    def __init__(self, histogram: Histogram) -> None:
        self.observe = histogram.observe
        self.add_to_sum = histogram._sum.inc
        self.add_to_bucket = [bucket.inc for bucket in histogram._buckets]


class Metrics:
    """Makes no series, and so no metric file, until the pool starts in this process."""

    def __init__(
        self,
        pool: Pool,
        families: Families,
        trace_id: Callable[[int], str | None],
        dropped: Counter[str],
    ) -> None:
        self.pool = pool
        self._name = pool.name
        self._families = families
        self._bounds = families.buckets
        self._trace_id = trace_id
        self._dropped = dropped
        self._durations: dict[str, _Observations] = {}
        self._counted = self._running_totals()
        self._bound = False
        self._subscriptions = [pool.on("pool:started", lambda _: self._bind())]
        if pool.stats().state not in ("new", "closed"):
            self._bind()

    def _bind(self) -> None:
        """Series exist at zero from the start, or `increase()` would miss the first incident."""
        families, name, on = self._families, self._name, self.pool.on
        with lock:
            if self._bound:
                return
            self._bound = True
            self._count = {
                outcome: families.tasks.labels(name, outcome)._value.inc
                for outcome in get_args(events.Outcome)
            }
            self._add_cpu = families.cpu.labels(name)._value.inc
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
        trace_id = self._trace_id(event.task_id)
        durations = self._durations.get(event.task)
        if durations is None or trace_id is not None or event.outcome != "ok":
            self._finished_otherwise(event, {"trace_id": trace_id} if trace_id else None)
            return
        duration, wait, waits = event.duration, event.wait, self._wait
        self._count["ok"](1)
        self._add_cpu(event.cpu)
        durations.add_to_sum(duration)
        durations.add_to_bucket[bisect_left(self._bounds, duration)](1)
        waits.add_to_sum(wait)
        waits.add_to_bucket[bisect_left(self._bounds, wait)](1)

    def _finished_otherwise(
        self, event: events.TaskFinished, exemplar: dict[str, str] | None
    ) -> None:
        families, name, outcome = self._families, self._name, event.outcome
        task = self._label(event)
        if outcome in _FAILURES:
            families.tasks.labels(name, outcome).inc(1, exemplar)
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
        bus, dropped = self.pool._bus, self._dropped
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
