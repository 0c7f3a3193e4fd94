"""Counts one pool's events into Prometheus metrics."""

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property, partial
from math import inf
from typing import get_args

from prometheus_client import Histogram

from ... import events
from ...hooks import Hook, PoolView
from .._prometheus import bounds_of, numbers_of
from .._shared import MAX_TASK_NAMES, OTHER, Shared
from .families import Families, lock, shared_folder

_MAX_UNCOUNTED = 128
_STATES = ("starting", "idle", "busy", "restarting", "dead")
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


class _BulkHistogram:
    """Adds many values through private attributes, since `observe` takes 2 µs for each."""

    def __init__(self, histogram: Histogram) -> None:
        self.observe = histogram.observe
        self._bounds = bounds_of(histogram)
        self._sum, *self._buckets = numbers_of(histogram)

    def add(self, values: list[float]) -> None:
        self._sum.inc(sum(values))
        values.sort()
        start = 0
        while start < len(values):
            bucket = bisect_left(self._bounds, values[start])
            end = bisect_right(values, self._bounds[bucket], start)
            self._buckets[bucket].inc(end - start)
            start = end


class _TaskSeries:
    """The series of one task name."""

    def __init__(self, families: Families, pool: str, task: str) -> None:
        self.duration = _BulkHistogram(families.duration.labels(pool, task))
        self.add_cpu = families.cpu_by_task.labels(pool, task).inc
        self._make_memory = partial(families.peak_memory.labels, pool, task)
        for outcome in _FAILURES:
            families.failures.labels(pool, task, outcome)

    @cached_property
    def memory(self) -> _BulkHistogram:
        """Made when first needed, since many tasks are always too short to measure."""
        return _BulkHistogram(self._make_memory())


class Metrics(Hook):
    """Makes no series, and so no metric file, until the pool starts in this process."""

    needs_caller_context = False

    def __init__(self, families: Families, shared: Shared) -> None:
        self._families, self._shared, self._spans = families, shared, shared.spans
        self._successes: list[events.TaskFinished] = []  # Not counted yet.
        # A scrape counts them first, unless it is another process that answers it.
        self._is_read_by_others = shared_folder() is not None
        self._count_at = 1 if self._is_read_by_others else _MAX_UNCOUNTED
        self._tasks: dict[str, _TaskSeries] = {}
        self._shows_a_wait = False  # Whether a task was waiting when the gauge was last set.

    def attached(self, pool: PoolView) -> None:
        self._pool, self._name = pool, pool.name
        self._counted = self._running_totals()
        pool.on("pool:started", lambda _: self._start())
        if pool.stats().state not in ("new", "closed"):
            self._start()

    def detached(self) -> None:
        with lock:
            if self in self._families.hooks:
                self.refresh()
                self._families.hooks.remove(self)
                self._set_gauges()

    def _start(self) -> None:
        """Series exist at zero from the start, or `increase()` would miss the first incident."""
        families, name = self._families, self._name
        with lock:
            if self in families.hooks:
                return
            self._count = {
                outcome: families.tasks.labels(name, outcome).inc
                for outcome in get_args(events.Outcome)
            }
            self._add_cpu = families.cpu.labels(name).inc
            self._wait = _BulkHistogram(families.wait.labels(name))
            for reason in get_args(events.RejectReason):
                families.rejections.labels(name, reason)
            for reason in get_args(events.ExitReason):
                families.exits.labels(name, reason)
            for cause, signals in _CRASHES.items():
                for signal in signals:
                    families.crashes.labels(name, cause, signal)
            families.respawns.labels(name)
            families.startup.labels(name)
            families.hooks.add(self)
        self._pool.on("task:finished", self._finished)
        if self._is_read_by_others:
            self._pool.on("task:queued", lambda _: None)  # So that `flush` follows a submission.
        self._pool.on("pool:closed", lambda _: self.refresh())
        for change in "ready", "respawned", "crash", "exit":
            self._pool.on(f"worker:{change}", self._worker_changed)
        self.refresh()

    def _finished(self, event: events.TaskFinished) -> None:
        if event.outcome == "ok" and event.task in self._tasks and event.task_id not in self._spans:
            self._successes.append(event)
        else:
            self._count_one(event)

    def flush(self) -> None:
        if len(self._successes) >= self._count_at:
            self._count_successes()
        # Not left to the next tick, which does not come if the event loop is blocked.
        if self._is_read_by_others and bool(self._pool.queued()) != self._shows_a_wait:
            with lock:
                self._set_oldest_queued()

    def _count_successes(self) -> None:
        """Count many together, since each update of a metric takes a lock."""
        if not self._successes:
            return
        with lock:
            burst = self._successes[:]
            del self._successes[: len(burst)]
            by_task: defaultdict[str, list[events.TaskFinished]] = defaultdict(list)
            for event in burst:
                by_task[event.task].append(event)
            for task, ended in by_task.items():
                series = self._tasks[task]
                series.duration.add([event.duration for event in ended])
                if cpu := sum([event.cpu or 0.0 for event in ended]):
                    self._add_cpu(cpu)
                    series.add_cpu(cpu)
                if peaks := [float(event.memory) for event in ended if event.memory is not None]:
                    series.memory.add(peaks)
            self._wait.add([event.wait for event in burst])
            self._count["ok"](len(burst))

    def _count_one(self, event: events.TaskFinished) -> None:
        exemplar = None
        span = self._spans.get(event.task_id)
        if span and (ids := span.get_span_context()).trace_flags.sampled:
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
            series = self._tasks[task]
            series.duration.observe(event.duration, exemplar)
            if event.cpu:
                self._add_cpu(event.cpu)
                series.add_cpu(event.cpu)
            if event.memory is not None:
                series.memory.observe(event.memory, exemplar)
        if event.worker is not None or event.wait:
            self._wait.observe(event.wait, exemplar)

    def _label(self, event: events.TaskFinished) -> str:
        task, seen = event.task, self._tasks
        if task not in seen:
            if not event.known or len(seen) - (OTHER in seen) >= MAX_TASK_NAMES:
                task = OTHER
            if task not in seen:
                seen[task] = _TaskSeries(self._families, self._name, task)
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

    def _running_totals(self) -> dict[str, int]:
        stats = self._pool.stats()
        totals = {"errors": stats.listener_errors, "events": stats.dropped_events}
        return totals | self._shared.dropped

    def refresh(self) -> None:
        """Gauges are set a few times a second and at each scrape, not with each task."""
        families, name = self._families, self._name
        with lock:
            if self not in families.hooks:
                return
            self._count_successes()
            counted, self._counted = self._counted, self._running_totals()
            added = {kind: total - counted[kind] for kind, total in self._counted.items()}
            families.listener_errors.labels(name).inc(added.pop("errors"))
            for kind, count in added.items():
                families.dropped.labels(name, kind).inc(count)
            self._set_gauges()

    tick = refresh

    def _set_gauges(self) -> None:
        """Pools with the same name share their series, so their gauges are combined."""
        families, name, now = self._families, self._name, time.time()
        pools = {hook._pool: hook._pool.stats() for hook in families.hooks if hook._name == name}
        pools = {pool: s for pool, s in pools.items() if s.state not in ("new", "closed")}
        stats = pools.values()
        workers = [worker for s in stats for worker in s.workers]
        for state in _STATES:
            families.workers.labels(name, state).set(sum(w.state == state for w in workers))
        filled = [min(s.backlog / s.max_queue, 1) for s in stats if s.max_queue]
        starts = [now - task.running_for for worker in workers for task in worker.tasks]
        for gauge, value in (
            (families.target, sum(s.target for s in stats)),
            (families.depth, sum(s.queued for s in stats)),
            (families.capacity, sum(inf if s.max_queue is None else s.max_queue for s in stats)),
            (families.utilization, max(filled, default=0)),
            (families.memory, max((n for pool in pools for n in pool.worker_memory()), default=0)),
            (families.memory_limit, min((s.memory_limit or inf for s in stats), default=inf)),
            (families.shared, sum(s.shared_memory for s in stats)),
            (families.oldest, min(starts, default=inf)),
        ):
            gauge.labels(name).set(value)
        self._set_oldest_queued()

    def _set_oldest_queued(self) -> None:
        """A time and not an age, so that it stays right while nothing can set it."""
        hooks = [hook for hook in self._families.hooks if hook._name == self._name]
        waits = [wait for hook in hooks if (wait := hook._pool.oldest_wait()) is not None]
        self._shows_a_wait = bool(self._pool.queued())
        self._families.oldest_queued.labels(self._name).set(time.time() - max(waits, default=-inf))
