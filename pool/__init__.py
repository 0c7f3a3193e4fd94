"""A pool of worker processes that takes CPU-heavy work off the event loop."""

# Every worker imports this package, so names load on first use. For the same reason the
# modules that workers need define TYPE_CHECKING themselves instead of importing typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.batched import Batched, BlockingBatched
    from ._api.executor import Executor
    from ._api.future import TaskFuture
    from ._api.pool import Pool
    from ._errors import (
        NoPoolError,
        PoolClosedError,
        PoolError,
        QueueFullError,
        QueueWaitError,
        RejectedError,
        RemoteError,
        SerializationError,
        TaskAbortedError,
        TaskCancelled,
        TaskTimeoutError,
        UnknownTaskError,
        WorkerCrashError,
    )
    from ._in_worker import (
        cancelled,
        check_cancelled,
        is_worker,
        register,
        report_progress,
        worker_state,
    )
    from ._labels import labels
    from ._transport.shared_buffer import SharedBuffer, move
    from ._values.info import TaskInfo, WorkerInfo, task_info, worker_info
    from ._values.profile import Profile
    from ._values.stats import PoolStats, Progress, TaskStats, WorkerStats
else:
    from ._lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_errors": "NoPoolError PoolClosedError PoolError QueueFullError QueueWaitError "
            "RejectedError RemoteError SerializationError TaskCancelled TaskTimeoutError "
            "TaskAbortedError UnknownTaskError WorkerCrashError",
            "_api.batched": "Batched BlockingBatched",
            "_api.executor": "Executor",
            "_api.future": "TaskFuture",
            "_api.pool": "Pool",
            "events": "events",
            "hooks": "hooks",
            "_in_worker": "cancelled check_cancelled is_worker register report_progress "
            "worker_state",
            "_values.info": "TaskInfo WorkerInfo task_info worker_info",
            "_labels": "labels",
            "_values.profile": "Profile",
            "_values.stats": "PoolStats Progress TaskStats WorkerStats",
            "_transport.shared_buffer": "SharedBuffer move",
        },
    )

__all__ = [
    "Batched",
    "BlockingBatched",
    "Executor",
    "NoPoolError",
    "Pool",
    "PoolClosedError",
    "PoolError",
    "PoolStats",
    "Profile",
    "Progress",
    "QueueFullError",
    "QueueWaitError",
    "RejectedError",
    "RemoteError",
    "SerializationError",
    "SharedBuffer",
    "TaskAbortedError",
    "TaskCancelled",
    "TaskFuture",
    "TaskInfo",
    "TaskStats",
    "TaskTimeoutError",
    "UnknownTaskError",
    "WorkerCrashError",
    "WorkerInfo",
    "WorkerStats",
    "cancelled",
    "check_cancelled",
    "is_worker",
    "labels",
    "move",
    "register",
    "report_progress",
    "task_info",
    "worker_info",
    "worker_state",
]
