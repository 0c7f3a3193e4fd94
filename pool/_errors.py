"""The errors that a pool raises."""

from __future__ import annotations

from ._labels import NO_LABELS
from ._lazy import public

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_DJANGO_ADVICE = dict.fromkeys(
    ("Apps aren't loaded yet", "Models aren't loaded yet", "but settings are not configured"),
    "Django is not set up in the worker. Use glasspool.django.Executor, or give the pool "
    "initializer=django.setup.",
)
_ADVICE = {
    **_DJANGO_ADVICE,
    "call this from an async context": "Pickling it runs a Django query. Load it first, as with "
    "list(queryset), or pass a primary key.",
    "'generator'": "To get a generator's items, run it with Pool.stream(), or return a list.",
    "No module named": "The module must be importable on both sides, and on every Dask node.",
    "memoryview": "Pass bytes, or the SharedBuffer itself instead of its view.",
    **dict.fromkeys(
        ("open files", "file descriptors"),
        "Raise `ulimit -n`, or keep fewer files and SharedBuffers open.",
    ),
    "fork context": 'Make it with multiprocessing.get_context("spawn"), as in ctx.Lock().',
    "through inheritance": "Pass it to a local pool in initargs, or use a manager's proxy.",
    "SharedBuffer": "See docs/buffers.md.",
}


def advise_on_django(error: BaseException) -> None:
    """Add a note with the cure, if the error comes from a worker that has not set Django up."""
    if type(error).__module__ == "django.core.exceptions":
        for clue, advice in _DJANGO_ADVICE.items():
            if clue in safe_str(error):
                error.add_note(advice)


@public
class PoolError(Exception):
    """The base of the pool's own errors. An exception that a task raises keeps its own type.

    `task_id` and `labels` are those of the task that failed. For an error that is not about one
    task, they are None and empty.
    """

    task_id: int | None = None
    labels: Mapping[str, str] = NO_LABELS


@public
class RejectedError(PoolError):
    """The task was refused and never started, so it is safe to send again.

    `reason` is "queue-depth" or "queue-wait". `retry_after` estimates when to retry, in seconds.
    """

    reason: str

    def __init__(self, message: str = "", *, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@public
class QueueFullError(RejectedError):
    """`max_queue` tasks were already waiting."""

    reason = "queue-depth"


@public
class QueueWaitError(RejectedError):
    """The task waited, or would have waited, longer than `max_queue_wait`."""

    reason = "queue-wait"


class _StackError(PoolError):
    """An error that prints with a stack from the worker, if there is one."""

    def __init__(self, message: str, stack: str | None) -> None:
        super().__init__(message)
        self.stack = stack
        if stack:
            self.add_note(f"In the worker:\n{stack.rstrip()}")


@public
class TaskTimeoutError(_StackError, TimeoutError):
    """The task ran past `timeout` seconds. `stack` shows where it was at that moment."""

    def __init__(
        self, message: str = "", *, timeout: float = 0.0, stack: str | None = None
    ) -> None:
        super().__init__(message, stack)
        self.timeout = timeout


@public
class WorkerCrashError(_StackError):
    """The task's worker died, or no worker can start.

    `cause` is "exit", "signal", "memory-limit", "start-failed", "killed" or "node-lost".
    A worker that exited has an `exit_code`, and one that a signal ended has a `signal` such as
    "SIGSEGV". `stack` shows where the worker was, if that is known.
    """

    def __init__(
        self,
        message: str = "",
        *,
        cause: str = "exit",
        exit_code: int | None = None,
        signal: str | None = None,
        stack: str | None = None,
    ) -> None:
        super().__init__(message, stack)
        self.cause = cause
        self.exit_code = exit_code
        self.signal = signal


@public
class TaskAbortedError(PoolError):
    """`abort` stopped the task. If it had started, it may have done part of its work."""


@public
class UnknownTaskError(PoolError):
    """No task is registered as `name`. `known` holds the names that are."""

    def __init__(self, message: str = "", *, name: str = "", known: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.name = name
        self.known = known


@public
class SerializationError(PoolError):
    """Something cannot be pickled or unpickled. `part` is "callable", "argument" or "result"."""

    def __init__(self, message: str = "", *, part: str = "argument") -> None:
        super().__init__(message)
        self.part = part

    @classmethod
    def about(
        cls, part: str, verb: str, error: BaseException, whose: str = "task's"
    ) -> SerializationError:
        """The error for a `part` that `error` kept from being pickled, with advice."""
        advice = next(
            (text for clue, text in _ADVICE.items() if clue in safe_str(error)),
            "Build what cannot be pickled in the task or the initializer. Code in an importable "
            "module crosses by name, without the objects that it uses.",
        )
        why = f"{type(error).__name__}: {safe_str(error).rstrip('.')}"
        problem = cls(f"The {whose} {part} cannot be {verb}: {why}. {advice}", part=part)
        problem.__cause__ = error
        return problem


@public
class RemoteError(PoolError):
    """Stands in for a task's exception that cannot be pickled, or that would stop the caller.

    `type_name`, `message` and `traceback` describe that exception as text.
    """

    def __init__(self, type_name: str = "", message: str = "", traceback: str = "") -> None:
        super().__init__(type_name, message)
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"The task raised {self.type_name}" + (f": {self.message}" if self.message else "")


@public
class PoolClosedError(PoolError):
    """The pool is closing, closed or destroyed."""


@public
class NoPoolError(PoolError):
    """`glasspool.asgi.get_pool` was given a request that has no pool."""


@public
class TaskCancelled(BaseException):
    """Raised by `check_cancelled()` in a task that was cancelled or has timed out."""


def name_the_task(error: object, task_id: int, labels: Mapping[str, str]) -> None:
    """Say on one of the pool's own errors which task it is about."""
    if isinstance(error, PoolError):
        vars(error).update(task_id=task_id, labels=labels)


def qualified_name(cls: type) -> str:
    """As in a traceback, such as `struct.error`. A built-in class is named with no module."""
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    return cls.__qualname__ if module in ("builtins", None) else f"{module}.{cls.__qualname__}"


def safe_str(error: BaseException, limit: int = 4000) -> str:
    """An exception's message, bounded and encodable whatever its `__str__` does."""
    try:
        return str(error)[:limit].encode(errors="backslashreplace").decode()
    except Exception:
        return "<str() failed>"
