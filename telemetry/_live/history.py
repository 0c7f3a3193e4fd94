"""One pool's recent past, in bounded memory, as the live page asks for it."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from ... import events
from ...hooks import Hook, PoolView
from .._shared import MAX_TASK_NAMES, OTHER
from .incidents import Incidents, clip, crash_cause
from .lanes import Lane, short_labels
from .timings import Tally, Timings

SPAN = 120  # Seconds of timeline and charts.
MAX_NAME = 120
MAX_ROWS = 4  # Of a lane whose worker runs tasks side by side.
TROUBLE_LASTS = 10.0  # Seconds for which a fault shows in the pool's health.


class _Second:
    def __init__(self, at: int, depth: int) -> None:
        self.at = at
        self.peak = depth
        self.depth = depth  # The latest, which also holds for later seconds with no events.
        self.outcomes: defaultdict[str, int] = defaultdict(int)


class History(Hook):
    """An `Executor` writes on its own thread while the server reads on another, hence the lock."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._incidents = Incidents()
        self._timings = Timings()
        self._names: dict[str, str] = {}
        self._troubled_at = -inf
        self._second = _Second(-1, 0)
        self._seconds: deque[_Second] = deque(maxlen=SPAN + 2)
        self._tallies: defaultdict[str, Tally]

    def attached(self, pool: PoolView) -> None:
        self._pool, stats = pool, pool.stats()
        self._rows = min(stats.concurrency, MAX_ROWS)
        # More lanes get coarser bars, so that a first visit costs the server about the same.
        grain = max(0.05, stats.size * self._rows / 100)
        # By slot index. A temporary worker has an index beyond the pool's size.
        self._lanes: defaultdict[int, Lane] = defaultdict(partial(Lane, SPAN, grain, self._rows))
        self._observe_queue(self._clock())
        pool.on("task:queued", self._queued)
        pool.on("task:finished", self._finished)
        for change in "ready", "crash", "timeout", "exit", "dead":
            pool.on(f"worker:{change}", self._worker_changed)

    def _observe_queue(self, now: float) -> _Second:
        second = self._second
        if now >= second.at + 1:
            second = self._second = _Second(int(now), second.depth)
            self._seconds.append(second)
            self._tallies = self._timings.period(now)
        depth = second.depth = self._pool.queued()
        if depth > second.peak:
            second.peak = depth
        return second

    def _queued(self, _: events.TaskQueued) -> None:
        with self._lock:
            self._observe_queue(self._clock())

    def _finished(self, event: events.TaskFinished) -> None:
        outcome, worker, duration = event.outcome, event.worker, event.duration
        with self._lock:
            now = self._clock()
            self._observe_queue(now).outcomes[outcome] += 1
            task = self._names.get(event.task) or self._name(event)
            failed = outcome != "ok" and outcome != "cancelled"
            if worker is not None:
                self._tallies[task].observe(event.wait, duration, failed)
                self._lanes[worker].add(
                    now, task, outcome, duration, event.labels, event.batch_size
                )
            if failed:
                if outcome != "error":
                    self._troubled_at = now
                if event.error and outcome in ("error", "rejected"):
                    self._incidents.of_task(now, task, outcome, event.error, event.labels)

    def _name(self, event: events.TaskFinished) -> str:
        if not event.known or len(self._names) >= MAX_TASK_NAMES:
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
            # The lane of a slot that is gone stays until its history has scrolled away.
            shown = [index for index, lane in self._lanes.items() if lane.changed_at > now - SPAN]
            last = max([stats.size - 1, *shown] + [worker.index for worker in stats.workers])
            lanes: list[dict[str, Any]] = [
                dict(self._lanes[index].report(recent), running=[]) for index in range(last + 1)
            ]
            report = {
                "incidents": self._incidents.report(since),
                "seconds": [
                    {"at": each.at, "peak": each.peak, "depth": each.depth, **each.outcomes}
                    for each in self._seconds
                    if each.at + 1 >= since
                ],
                **self._timings.report(now),
            }
        # In a restart a slot has two workers. Its lane has the tasks of both, and names one.
        for worker in sorted(stats.workers, key=lambda worker: worker.state in ("idle", "busy")):
            running = [
                {
                    "task": clip(task.name, MAX_NAME),
                    "start": now - task.running_for,
                    "labels": short_labels(task.labels),
                    "progress": task.progress and vars(task.progress),
                }
                for task in worker.tasks
            ]
            lane = lanes[worker.index]
            lane.update(pid=worker.pid, state=worker.state, running=lane["running"] + running)
        return report | {
            "now": now,
            "unix": time.time(),
            "span": SPAN,
            "stats": {name: value for name, value in vars(stats).items() if name != "workers"},
            "capacity": stats.max_queue,
            "rows": self._rows,
            "lanes": lanes,
        }
