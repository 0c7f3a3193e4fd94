"""Snapshots of a pool."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from .._lazy import public

PoolState = Literal["new", "starting", "running", "closing", "closed"]
WorkerState = Literal["starting", "idle", "busy", "restarting", "stopping", "dead"]


@public
@dataclass(frozen=True)
class Progress:
    """What a task last passed to `report_progress`.

    Attributes:
        done: How much of its work it has done.
        total: How much work it has in all, or None if it did not say.
    """

    done: float
    total: float | None


@public
@dataclass(frozen=True)
class TaskStats:
    """A task that is waiting or running.

    Attributes:
        id: The `task_id` of its events, which `abort` takes.
        name: Its registered or qualified name.
        labels: Its labels, from `glasspool.labels`.
        state: `queued` or `running`.
        age: Seconds since it was submitted.
        running_for: Seconds for which a worker has been running it, or 0 if none is.
        worker: The index of its worker's slot, or None while it is queued.
        progress: What it last reported, or None if it has reported nothing.
    """

    id: int
    name: str
    labels: Mapping[str, str]
    state: Literal["queued", "running"]
    age: float
    running_for: float
    worker: int | None
    progress: Progress | None


@public
@dataclass(frozen=True)
class WorkerStats:
    """One slot, and the worker in it.

    Attributes:
        index: The slot's number, which events call `worker`.
        pid: The worker's process id, or None while the slot has no process.
        state: `starting`, `idle`, `busy`, `restarting`, `stopping`, or `dead` if out of restarts.
        task: The name of the task that it has been running longest, or None.
        running_for: Seconds since that task started, or None.
        node: The machine that it runs on, or None for this one.
        tasks: All the tasks that it is running, oldest first.
    """

    index: int
    pid: int | None
    state: WorkerState
    task: str | None
    running_for: float | None
    node: str | None = None
    tasks: tuple[TaskStats, ...] = ()


@public
@dataclass(frozen=True)
class PoolStats:
    """A pool at one moment. Totals run on through `close()` and a reopening.

    Attributes:
        state: `new`, `starting`, `running`, `closing` or `closed`.
        size: The `size` option, or the latest `resize`.
        target: Workers that the pool wants now.
        ready: Workers that are idle or busy.
        busy: Workers that have a task.
        dead: Slots that are out of restarts.
        queued: Tasks that wait to start.
        backlog: The part of `queued` that counts against `max_queue`.
        running: Tasks that have started, and whose callers still wait.
        completed: Total of tasks that returned a result.
        failed: Total of tasks that raised, timed out or lost their worker.
        cancelled: Total of tasks that were cancelled.
        rejected: Total of tasks that were refused.
        restarts: Total of replacement workers that became ready.
        workers: One entry for each slot in use, and a second while `restart` replaces its worker.
        concurrency: The `concurrency` option.
        max_queue: The `max_queue` option; None for no limit.
        memory_limit: The `memory_limit` option, in bytes; None for no limit.
        shared_memory: Bytes of shared memory that the pool keeps for large arguments and results.
        listener_errors: Total of exceptions from listeners and hooks.
        dropped_events: Total of events that were dropped because an async listener was too slow.
    """

    state: PoolState
    size: int
    target: int = 0
    ready: int = 0
    busy: int = 0
    dead: int = 0
    queued: int = 0
    backlog: int = 0
    running: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    rejected: int = 0
    restarts: int = 0
    workers: tuple[WorkerStats, ...] = ()
    concurrency: int = 1
    max_queue: int | None = None
    memory_limit: int | None = None
    shared_memory: int = 0
    listener_errors: int = 0
    dropped_events: int = 0
