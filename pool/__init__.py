"""A pool of worker processes that takes CPU-heavy work off the event loop."""

# Every worker imports this package, so names load on first use. For the same reason the
# modules that workers need define TYPE_CHECKING themselves instead of importing typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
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
    from ._executor import Executor
    from ._in_worker import cancelled, check_cancelled, is_worker, register, worker_state
    from ._pool import Pool
    from ._shared_buffer import SharedBuffer, move
    from ._stats import PoolStats, WorkerStats
else:
    from ._lazy import lazy_exports

    __getattr__, __dir__ = lazy_exports(
        globals(),
        _errors="NoPoolError PoolClosedError PoolError QueueFullError QueueWaitError RejectedError "
        "RemoteError SerializationError TaskCancelled TaskTimeoutError UnknownTaskError "
        "WorkerCrashError",
        _executor="Executor",
        _in_worker="cancelled check_cancelled is_worker register worker_state",
        _pool="Pool",
        _shared_buffer="SharedBuffer move",
        _stats="PoolStats WorkerStats",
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
    "TaskTimeoutError",
    "UnknownTaskError",
    "WorkerCrashError",
    "WorkerStats",
    "cancelled",
    "check_cancelled",
    "is_worker",
    "move",
    "register",
    "worker_state",
]
