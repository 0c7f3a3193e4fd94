"""Snapshots of a pool."""

from dataclasses import dataclass
from typing import Literal

from ._lazy import public

PoolState = Literal["new", "starting", "running", "closing", "closed"]
WorkerState = Literal["starting", "idle", "busy", "restarting", "stopping", "dead"]


@public
@dataclass(frozen=True)
class WorkerStats:
    """One slot. `task` and `running_for` describe the task that it has been running longest."""

    index: int
    pid: int | None
    state: WorkerState
    task: str | None
    running_for: float | None
    node: str | None = None  # If it is on another machine.


@public
@dataclass(frozen=True)
class PoolStats:
    """`ready` includes `busy`. Counts from `completed` on run through reopenings.

    `backlog` is the part of `queued` that counts against `max_queue`, and `target` is the
    number of workers that the pool wants now. `failed` covers errors, timeouts and crashes.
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
