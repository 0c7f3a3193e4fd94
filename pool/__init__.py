"""A pool of worker processes that takes CPU-heavy work off the event loop."""

# Every worker imports this package, so names load on first use. For the same reason the
# modules that workers need define TYPE_CHECKING themselves instead of importing typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._api.executor import Executor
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
        TaskCancelled,
        TaskTimeoutError,
        UnknownTaskError,
        WorkerCrashError,
    )
    from ._in_worker import cancelled, check_cancelled, is_worker, register, worker_state
    from ._labels import labels
    from ._stats import PoolStats, TaskStats, WorkerStats
    from ._transport.shared_buffer import SharedBuffer, move
else:
    from ._lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_errors": "NoPoolError PoolClosedError PoolError QueueFullError QueueWaitError "
            "RejectedError RemoteError SerializationError TaskCancelled TaskTimeoutError "
            "UnknownTaskError WorkerCrashError",
            "_api.executor": "Executor",
            "_api.pool": "Pool",
            "events": "events",
            "hooks": "hooks",
            "_in_worker": "cancelled check_cancelled is_worker register worker_state",
            "_labels": "labels",
            "_stats": "PoolStats TaskStats WorkerStats",
            "_transport.shared_buffer": "SharedBuffer move",
        },
    )

__all__ = [
    "Executor",
    "NoPoolError",
    "Pool",
    "PoolClosedError",
    "PoolError",
    "PoolStats",
    "QueueFullError",
    "QueueWaitError",
    "RejectedError",
    "RemoteError",
    "SerializationError",
    "SharedBuffer",
    "TaskCancelled",
    "TaskStats",
    "TaskTimeoutError",
    "UnknownTaskError",
    "WorkerCrashError",
    "WorkerStats",
    "cancelled",
    "check_cancelled",
    "is_worker",
    "labels",
    "move",
    "register",
    "worker_state",
]
