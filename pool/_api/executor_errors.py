"""The pool's errors as an `Executor` raises them: each is also what the standard pool raises."""

from __future__ import annotations

from pickle import PicklingError
from typing import Any

from .. import _errors

try:
    from concurrent.futures.process import BrokenProcessPool
except RuntimeError:  # It cannot be imported once the main thread has ended.
    from concurrent.futures import BrokenExecutor as BrokenProcessPool  # type: ignore[assignment]


class _PrintsAsItsBase(_errors.PoolError):
    """Makes a subclass print as the public error that it extends."""

    def __init_subclass__(cls) -> None:
        base = cls.__bases__[1]
        cls.__module__, cls.__qualname__ = base.__module__, base.__qualname__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self).__bases__[1], self.args), vars(self)


class ShutDownError(_PrintsAsItsBase, _errors.PoolClosedError, RuntimeError):
    """The executor has been shut down."""


class WorkerCrashError(_PrintsAsItsBase, _errors.WorkerCrashError, BrokenProcessPool):
    """A worker died or cannot start. Unlike the standard pool, the executor remains usable."""


class SerializationError(_PrintsAsItsBase, _errors.SerializationError, PicklingError):
    """Something cannot cross between processes."""


_STANDARD: dict[type, type] = {
    _errors.WorkerCrashError: WorkerCrashError,
    _errors.SerializationError: SerializationError,
}


def _unpickle(base: type, args: tuple[Any, ...]) -> Any:
    """Pickle would look for the subclass under its base's name, and so could not find it."""
    return {**_STANDARD, _errors.PoolClosedError: ShutDownError}[base](*args)


def as_standard_error(error: object) -> None:
    if standard := _STANDARD.get(type(error)):
        error.__class__ = standard
