"""The pool's errors as an `Executor` raises them: each is also what the standard pool raises."""

from __future__ import annotations

from pickle import PicklingError

from . import _errors

try:
    from concurrent.futures.process import BrokenProcessPool
except RuntimeError:  # It cannot be imported once the main thread has ended.
    from concurrent.futures import BrokenExecutor as BrokenProcessPool  # type: ignore[assignment]


class ShutDownError(_errors.PoolClosedError, RuntimeError):
    """The executor has been shut down."""


class WorkerCrashError(_errors.WorkerCrashError, BrokenProcessPool):
    """A worker died or cannot start. Unlike the standard pool, the executor remains usable."""


class SerializationError(_errors.SerializationError, PicklingError):
    """Something cannot cross between processes."""


_STANDARD: dict[type, type] = {
    _errors.WorkerCrashError: WorkerCrashError,
    _errors.SerializationError: SerializationError,
}


def as_standard_error(error: object) -> None:
    if standard := _STANDARD.get(type(error)):
        error.__class__ = standard
