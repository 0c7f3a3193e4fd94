"""One pool's recent past, in bounded memory, as the live page asks for it."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from .. import events
from .._engine.core import Core
from ._live_incidents import Incidents, clip, crash_cause
from ._live_lanes import Lane
from ._live_timings import Tally, Timings
from ._metrics import MAX_TASK_LABELS, OTHER

SPAN = 120  # Seconds of timeline and charts.
MAX_NAME = 120
MAX_ROWS = 4  # Of a lane whose worker runs tasks side by side.
TROUBLE_LASTS = 10.0


class _Second:
    def __init__(self, at: int, depth: int) -> None:
        self.at = at
        self.peak = depth
        self.depth = depth  # When last seen, and so through any silent seconds that follow.
        self.outcomes: defaultdict[str, int] = defaultdict(int)


class History:
    """An `Executor` writes on its own thread while the server reads on another, hence the lock."""

    def __init__(self, pool: Core, clock: Callable[[], float] = time.monotonic) -> None:
        self._pool = pool
        self._clock = clock
        self._rules = pool.config.rules
        self._lock = threading.Lock()
        self._rows = min(self._rules.concurrency, MAX_ROWS)
        # More lanes get coarser bars, so that a first visit costs the server about the same.
        grain = max(0.05, pool.size * self._rows / 100)
        # By slot index. A worker that the pool adds for a while has an index beyond its size.
        self._lanes: defaultdict[int, Lane] = defaultdict(partial(Lane, SPAN, grain, self._rows))
        self._incidents = Incidents()
        self._timings = Timings()
        self._names: dict[str, str] = {}
        self._running: dict[int, tuple[int, str, float]] = {}
        self._troubled_at = -inf
        self._second = _Second(-1, 0)
        self._seconds: deque[_Second] = deque(maxlen=SPAN + 2)
        self._tallies: defaultdict[str, Tally]
        self._observe_queue(clock())
        self._subscriptions = [
            pool.bus.subscribe("task:queued", self._queued),
            pool.bus.subscribe("task:finished", self._finished),
            pool.bus.subscribe("worker:ready", self._worker_changed),
            pool.bus.subscribe("worker:crash", self._worker_changed),
            pool.bus.subscribe("worker:timeout", self._worker_changed),
            pool.bus.subscribe("worker:exit", self._worker_changed),
            pool.bus.subscribe("worker:dead", self._worker_changed),
        ]
        if self._rows > 1:
            # `stats()` gives only the oldest task of each worker.
            self._subscriptions.append(pool.bus.subscribe("task:started", self._started))

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def _observe_queue(self, now: float) -> _Second:
        second = self._second
        if now >= second.at + 1:
            second = self._second = _Second(int(now), second.depth)
            self._seconds.append(second)
            self._tallies = self._timings.period(now)
        # Too often for `stats()`, which looks at every worker.
        driver = self._pool.driver
        depth = second.depth = driver.scheduler.queue.count if driver and not driver.ended else 0
        if depth > second.peak:
            second.peak = depth
        return second

    def _queued(self, _: events.TaskQueued) -> None:
        with self._lock:
            self._observe_queue(self._clock())

    def _started(self, event: events.TaskStarted) -> None:
        with self._lock:
            self._running[event.task_id] = event.worker, clip(event.task, MAX_NAME), self._clock()

    def _finished(self, event: events.TaskFinished) -> None:
        outcome, worker, duration = event.outcome, event.worker, event.duration
        with self._lock:
            now = self._clock()
            self._observe_queue(now).outcomes[outcome] += 1
            task = self._names.get(event.task) or self._name(event)
            failed = outcome != "ok" and outcome != "cancelled"
            if worker is not None:
                self._tallies[task].observe(event.wait, duration, failed)
                self._lanes[worker].add(now, task, outcome, duration)
            if self._running:
                self._running.pop(event.task_id, None)
            if failed:
                if outcome != "error":
                    self._troubled_at = now
                if event.error and outcome in ("error", "rejected"):
                    self._incidents.of_task(now, task, outcome, event.error)

    def _name(self, event: events.TaskFinished) -> str:
        if not event.known or len(self._names) >= MAX_TASK_LABELS:
            return OTHER
        return self._names.setdefault(event.task, clip(event.task, MAX_NAME))

    def _worker_changed(self, event: events.Event) -> None:
        with self._lock:
            now = self._clock()
            self._observe_queue(now)
            self._incidents.of_worker(now, event)
            if isinstance(event, events.WorkerReady):
                self._lanes[event.worker].mark(now, "ready", f"pid {event.pid}", event.startup)
            elif isinstance(event, events.WorkerCrash):
                self._troubled_at = now
                self._lanes[event.worker].mark(now, "crash", crash_cause(event))
            elif isinstance(event, events.WorkerExit):
                kind = "kill" if event.reason in ("timeout", "cancelled") else "exit"
                self._lanes[event.worker].mark(now, kind, event.reason)

    def summary(self) -> dict[str, str]:
        stats = self._pool.stats()
        health: str = "healthy" if stats.state == "running" else stats.state
        if stats.dead:
            health = "degraded" if stats.ready else "down"
        elif (
            health in ("healthy", "starting") and self._clock() < self._troubled_at + TROUBLE_LASTS
        ):
            health = "faults"
        return {"name": self._pool.name, "health": health}

    def report(self, since: float) -> dict[str, Any]:
        """The present, and what has changed from `since`, the `now` of an earlier report."""
        with self._lock:
            now, stats = self._clock(), self._pool.stats()
            self._observe_queue(now)
            recent = max(now - SPAN, since)
            last = max(
                [stats.size - 1, *self._lanes]
                + [worker.index for worker in stats.workers]
                + [index for index, _, _ in self._running.values()]
            )
            lanes: list[dict[str, Any]] = [
                dict(self._lanes[index].report(recent), running=[]) for index in range(last + 1)
            ]
            for index, task, start in self._running.values():
                lanes[index]["running"].append({"task": task, "start": start})
            report = {
                "incidents": self._incidents.report(since),
                "seconds": [
                    {"at": each.at, "peak": each.peak, "depth": each.depth, **each.outcomes}
                    for each in self._seconds
                    if each.at + 1 >= since
                ],
                **self._timings.report(now),
            }
        for worker in stats.workers:
            lane = lanes[worker.index]
            lane.update(pid=worker.pid, state=worker.state)
            if worker.task and worker.running_for is not None and not lane["running"]:
                start = now - worker.running_for
                lane["running"].append({"task": clip(worker.task, MAX_NAME), "start": start})
        return report | {
            "now": now,
            "unix": time.time(),
            "span": SPAN,
            "stats": {name: value for name, value in vars(stats).items() if name != "workers"},
            "capacity": self._rules.max_queue if self._rules.max_queue < inf else None,
            "rows": self._rows,
            "lanes": lanes,
        }
