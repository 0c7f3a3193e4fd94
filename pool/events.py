"""What happens to tasks and workers, as `pool.on(...)` listeners receive it.

Events hold plain data, never a task's arguments, result or exception. Times are seconds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

Outcome = Literal["ok", "error", "timeout", "crash", "cancelled", "rejected"]
RejectReason = Literal["queue-depth", "queue-wait"]
CrashCause = Literal["exit", "signal", "memory-limit", "start-failed", "killed", "node-lost"]
ExitReason = Literal["timeout", "cancelled", "max-tasks", "idle", "moved", "close"]


@dataclass(frozen=True)
class ErrorInfo:
    """Why a task failed. `reason` is a refusal's reason or a crash's cause."""

    type_name: str
    message: str
    stack: str | None = None
    reason: str | None = None
    signal: str | None = None


@dataclass(frozen=True)
class Event:
    """`pool` is the pool's name, and `time` is Unix time."""

    name: ClassVar[str]
    pool: str
    time: float


@dataclass(frozen=True)
class PoolStarted(Event):
    """The pool began to start, in this process."""

    name = "pool:started"


@dataclass(frozen=True)
class PoolClosed(Event):
    """The last worker is gone."""

    name = "pool:closed"


@dataclass(frozen=True)
class WorkerReady(Event):
    """A worker can take tasks. `worker` is the index of its slot."""

    name = "worker:ready"
    worker: int
    pid: int
    startup: float


@dataclass(frozen=True)
class WorkerCrash(Event):
    """A worker died unplanned, or failed to start. `tasks` names what it was running."""

    name = "worker:crash"
    worker: int
    pid: int | None
    cause: CrashCause
    exit_code: int | None
    signal: str | None
    stack: str | None
    tasks: tuple[str, ...]
    consecutive: int
    will_respawn: bool
    delay: float | None


@dataclass(frozen=True)
class WorkerTimeout(Event):
    """A task passed its limit."""

    name = "worker:timeout"
    worker: int
    pid: int
    task: str
    task_id: int
    timeout: float
    stack: str | None


@dataclass(frozen=True)
class WorkerExit(Event):
    """The pool ended a worker."""

    name = "worker:exit"
    worker: int
    pid: int | None
    reason: ExitReason


@dataclass(frozen=True)
class WorkerRespawned(Event):
    """A replacement is ready. `reason` is "crash", or why the pool ended its predecessor."""

    name = "worker:respawned"
    worker: int
    pid: int
    reason: str


@dataclass(frozen=True)
class WorkerDead(Event):
    """A slot ran out of restarts."""

    name = "worker:dead"
    worker: int


@dataclass(frozen=True)
class WorkerRejected(Event):
    """A task was refused."""

    name = "worker:rejected"
    task: str
    task_id: int
    reason: RejectReason
    queue_depth: int
    max_queue: int | None
    projected_wait: float | None


@dataclass(frozen=True)
class TaskQueued(Event):
    """A task was admitted."""

    name = "task:queued"
    task: str
    task_id: int


@dataclass(frozen=True)
class TaskStarted(Event):
    """A task began to run."""

    name = "task:started"
    task: str
    task_id: int
    worker: int
    pid: int
    wait: float


@dataclass(frozen=True)
class TaskFinished(Event):
    """A submission ended, in any way.

    `worker` and `pid` are None if it never started. `known` is false for a name that no worker
    has registered, which may be any text that a caller chose.
    """

    name = "task:finished"
    task: str
    task_id: int
    outcome: Outcome
    wait: float
    duration: float
    cpu: float
    worker: int | None
    pid: int | None
    error: ErrorInfo | None
    known: bool
