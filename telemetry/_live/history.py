"""One pool's recent past, in bounded memory, as the live page asks for it."""

import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from ... import PoolStats, TaskStats, events
from ...hooks import Hook, PoolView
from .._shared import MAX_TASK_NAMES, OTHER
from .incidents import Incidents, clip, crash_cause
from .lanes import Lane, short_labels
from .profiles import Profiles
from .stacks import Stacks
from .timings import Tally, Timings

SPAN = 120  # Seconds of timeline and charts.
MAX_NAME = 120
MAX_ROWS = 4  # Of a lane whose worker runs tasks side by side.
TROUBLE_LASTS = 10.0  # Seconds for which a fault shows in the pool's health.
LONG_WAIT = 10.0  # Seconds that a task can wait before the pool's health is a warning.
MAX_WAITING = 30  # Tasks in the list of those that wait.


class _Second:
    def __init__(self, at: int, depth: int) -> None:
        self.at = at
        self.peak = depth
        self.depth = depth  # The latest, which also holds for later seconds with no events.
        self.outcomes: defaultdict[str, int] = defaultdict(int)


def _listed(task: TaskStats, start: float) -> dict[str, Any]:
    return {
        "id": task.id,
        "task": clip(task.name, MAX_NAME),
        "start": start,
        "labels": short_labels(task.labels),
        "progress": task.progress and vars(task.progress),
    }


class History(Hook):
    """An `Executor` writes on its own thread while the server reads on another, hence the lock."""

    needs_caller_context = False

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.id = uuid.uuid4().hex
        self._clock = clock
        self._lock = threading.Lock()
        self._incidents = Incidents()
        self._timings = Timings()
        self._names: dict[str, str] = {}
        self._colored: dict[str, None] = {}  # Names, in the order in which they get colours.
        self._troubled_at = -inf
        self._ran_at = -inf  # When a task last ended on a worker.
        self._second = _Second(-1, 0)
        self._seconds: deque[_Second] = deque(maxlen=SPAN + 2)
        self._tallies: defaultdict[str, Tally]

    def attached(self, pool: PoolView) -> None:
        self._pool, stats = pool, pool.stats()
        self.stacks = Stacks(pool, self._clock)
        self.profiles = Profiles(pool, self._clock)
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
                self._ran_at = now
                self._tallies[task].observe(event, failed)
                self._lanes[worker].add(
                    now, task, outcome, duration, event.labels, event.batch_size
                )
            if failed:
                if outcome != "error":
                    self._troubled_at = now
                if event.error and outcome == "error":
                    self._incidents.of_error(now, task, event.error, event.labels)
                elif event.error and outcome == "rejected":
                    self._incidents.of_refusal(now, event.error, event.labels)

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

    def _waiting(self, stats: PoolStats, most: int) -> list[TaskStats]:
        """Those that have waited longest."""
        oldest = self._pool.tasks(stats.running + most) if stats.queued else []
        return [task for task in oldest if task.state == "queued"][:most]

    def _health(self) -> str:
        stats, now = self._pool.stats(), self._clock()
        if stats.dead:
            return "degraded" if stats.ready else "down"
        if stats.state not in ("running", "starting"):
            return stats.state
        long_wait = any(task.age >= LONG_WAIT for task in self._waiting(stats, 1))
        if long_wait and now >= self._ran_at + LONG_WAIT:
            return "stalled"
        if now < self._troubled_at + TROUBLE_LASTS:
            return "faults"
        if long_wait:
            return "behind"
        return "healthy" if stats.state == "running" else stats.state

    def summary(self) -> dict[str, str]:
        return {"name": self._pool.name, "health": self._health()}

    def _colors(self, stats: PoolStats) -> list[str]:
        """The order is kept here, so that a name has one colour for every viewer and reload."""
        running = [clip(task.name, MAX_NAME) for worker in stats.workers for task in worker.tasks]
        for name in (*self._names.values(), *running):
            if len(self._colored) < MAX_TASK_NAMES:
                self._colored.setdefault(name)
        return list(self._colored)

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
                **self._incidents.report(since),
                "colors": self._colors(stats),
                "seconds": [
                    {"at": each.at, "peak": each.peak, "depth": each.depth, **each.outcomes}
                    for each in self._seconds
                    if each.at + 1 >= since
                ],
                **self._timings.report(now),
            }
        # In a restart a slot has two workers. Its lane has the tasks of both, and names one.
        for worker in sorted(stats.workers, key=lambda worker: worker.state in ("idle", "busy")):
            running = [_listed(task, now - task.running_for) for task in worker.tasks]
            lane = lanes[worker.index]
            lane.update(pid=worker.pid, state=worker.state, running=lane["running"] + running)
        waiting = self._waiting(stats, MAX_WAITING)
        return report | {
            "now": now,
            "unix": time.time(),
            "span": SPAN,
            "stats": {name: value for name, value in vars(stats).items() if name != "workers"},
            "capacity": stats.max_queue,
            "rows": self._rows,
            "lanes": lanes,
            "waiting": [_listed(task, now - task.age) for task in waiting],
            "profile": self.profiles.report(since),
            "stacks": self.stacks.report(since),
        }
