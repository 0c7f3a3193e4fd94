"""What happens to tasks and workers, as `pool.on(...)` listeners receive it.

Events hold plain data, never a task's arguments, result or exception. Times are seconds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from ._labels import NO_LABELS

Outcome = Literal["ok", "error", "timeout", "crash", "cancelled", "rejected"]
RejectReason = Literal["queue-depth", "queue-wait"]
CrashCause = Literal["exit", "signal", "memory-limit", "start-failed", "killed", "node-lost"]
ExitReason = Literal[
    "timeout", "cancelled", "max-tasks", "idle", "moved", "restart", "resize", "close"
]


@dataclass(frozen=True)
class ErrorInfo:
    """Why a task failed.

    Attributes:
        type_name: The name of the exception's class.
        message: The exception's text, cut at 4,000 characters.
        stack: An error's traceback, or where the task was at its timeout or crash, if known.
        reason: The `reason` of a refusal, or the `cause` of a crash. Otherwise None.
        signal: The name of the signal that ended a crashed worker, if one did.
        qualified_name: The class's name with its module, such as `struct.error`. A built-in class
            has no module in front.
    """

    type_name: str
    message: str
    stack: str | None = None
    reason: str | None = None
    signal: str | None = None
    qualified_name: str = ""


@dataclass(frozen=True)
class Event:
    """What every event has.

    Attributes:
        name: What to pass to `on`, such as `worker:crash`.
        pool: The pool's name.
        time: The Unix time at which the event was published.
    """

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
    """A worker can take tasks.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id.
        startup: The time from its launch until now.
    """

    name = "worker:ready"
    worker: int
    pid: int
    startup: float


@dataclass(frozen=True)
class WorkerCrash(Event):
    """A worker died unplanned, or failed to start.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id, or None if it had no process yet.
        cause: As in `WorkerCrashError`.
        exit_code: The code that it exited with, if it exited.
        signal: The name of the signal that ended it, if one did.
        stack: Where it was, or why it could not start, if known.
        tasks: The names of the tasks that it was running.
        consecutive: The slot's crashes in a row, this one included.
        will_respawn: Whether the pool will replace it.
        delay: The time until the replacement is launched, or None if there will be none.
        node: The machine that the worker ran on, or None for this one.
        task_ids: The id of each of `tasks`.
        labels: The labels of each of `tasks`.
    """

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
    node: str | None = None
    task_ids: tuple[int, ...] = ()
    labels: tuple[Mapping[str, str], ...] = ()


@dataclass(frozen=True)
class WorkerTimeout(Event):
    """A task passed its time limit.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id.
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        timeout: The limit.
        stack: Where the task was, if known.
        node: The machine that the worker ran on, or None for this one.
        labels: The task's labels, from `glasspool.labels`.
    """

    name = "worker:timeout"
    worker: int
    pid: int
    task: str
    task_id: int
    timeout: float
    stack: str | None
    node: str | None = None
    labels: Mapping[str, str] = NO_LABELS


@dataclass(frozen=True)
class WorkerExit(Event):
    """The pool ended a worker.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id, or None if it had no process yet.
        reason: `timeout` or `cancelled` if such a task did not stop; `max-tasks`; `idle`;
            `restart`; `resize`; `close`; or `moved` if it had to leave its Dask node.
    """

    name = "worker:exit"
    worker: int
    pid: int | None
    reason: ExitReason


@dataclass(frozen=True)
class WorkerRespawned(Event):
    """A replacement is ready. This follows its `worker:ready`.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id.
        reason: `crash`, or the `reason` of the previous worker's `worker:exit`. In a restart,
            that event comes after this one.
    """

    name = "worker:respawned"
    worker: int
    pid: int
    reason: str


@dataclass(frozen=True)
class WorkerDead(Event):
    """A slot ran out of restarts.

    Attributes:
        worker: The slot's index, which is `size` or more for a temporary worker.
        stack: The traceback of the last failed start, if known.
    """

    name = "worker:dead"
    worker: int
    stack: str | None = None


@dataclass(frozen=True)
class WorkerRejected(Event):
    """A task was refused.

    Attributes:
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        reason: `queue-depth` if the queue was full, or `queue-wait` for `max_queue_wait`.
        queue_depth: The number of tasks that were waiting.
        max_queue: The `max_queue` option; None for no limit.
        projected_wait: The wait that the pool foresaw, if that is why it refused. Otherwise None.
        labels: The task's labels, from `glasspool.labels`.
    """

    name = "worker:rejected"
    task: str
    task_id: int
    reason: RejectReason
    queue_depth: int
    max_queue: int | None
    projected_wait: float | None
    labels: Mapping[str, str] = NO_LABELS


@dataclass(frozen=True)
class TaskQueued(Event):
    """A task was admitted. This is published even if a worker is free.

    Attributes:
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        labels: The task's labels, from `glasspool.labels`.
    """

    name = "task:queued"
    task: str
    task_id: int
    labels: Mapping[str, str] = NO_LABELS


@dataclass(frozen=True)
class TaskStarted(Event):
    """A task began to run.

    Attributes:
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        worker: The slot's index, which is `size` or more for a temporary worker.
        pid: The worker's process id.
        wait: The time since its submission.
        labels: The task's labels, from `glasspool.labels`.
    """

    name = "task:started"
    task: str
    task_id: int
    worker: int
    pid: int
    wait: float
    labels: Mapping[str, str] = NO_LABELS


@dataclass(frozen=True)
class TaskProgress(Event):
    """A task called `report_progress`. Its latest value is published at most ten times a second.

    Attributes:
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        worker: The slot's index, which is `size` or more for a temporary worker.
        done: How much of its work the task has done.
        total: How much work it has in all, or None if it did not say.
        labels: The task's labels, from `glasspool.labels`.
    """

    name = "task:progress"
    task: str
    task_id: int
    worker: int
    done: float
    total: float | None
    labels: Mapping[str, str] = NO_LABELS


@dataclass(frozen=True)
class TaskFinished(Event):
    """A submission ended, in any way.

    Attributes:
        task: The task's registered or qualified name.
        task_id: The task's number, unique in this process.
        outcome: `ok`, `error`, `timeout`, `crash`, `rejected` or `cancelled` (also by `destroy()`).
        wait: The time before it started, or gave up waiting.
        duration: Its run time. For an item of a `batched` function, this and `cpu` are its share.
        cpu: Its CPU time until it ended, with loading it and packing its result. None if unknown.
        worker: The slot's index, or None if the task never started.
        pid: The worker's process id, or None if the task never started.
        error: Why it failed, or None.
        known: False for a name that no worker has registered. That may be any text that a caller
            chose, so do not use it as a label.
        node: The machine that the worker ran on, or None for this one.
        labels: The task's labels, from `glasspool.labels`.
        batch_size: For an item of a `batched` function, how many started together. Otherwise None.
        memory: The peak of the worker's own memory while it ran, in bytes. None if unknown, as it
            is for a task of under 5 ms.
    """

    name = "task:finished"
    task: str
    task_id: int
    outcome: Outcome
    wait: float
    duration: float
    cpu: float | None
    worker: int | None
    pid: int | None
    error: ErrorInfo | None
    known: bool
    node: str | None = None
    labels: Mapping[str, str] = NO_LABELS
    batch_size: int | None = None
    memory: int | None = None
