"""What a task's own code can call, and the per-process state behind it."""

from __future__ import annotations

from _thread import get_ident
from contextvars import ContextVar
from time import monotonic

from ._errors import TaskCancelled
from ._labels import CONTEXT_KEY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    F = TypeVar("F", bound=Callable[..., Any])


class RunningTask:
    """One task, as the worker's threads see it."""

    loading = True
    part = "argument"  # What is being unpickled, for an error to name.
    coroutine: Any = None
    credit = 0.0  # How much of a stream's window its reader has freed, in all.
    wake: Callable[[], object] | None = None  # Called when it is cancelled or given credit.
    target: Any = None  # Its callable or registered name, while it runs.
    context: Any = None  # Its labels, and what hooks sent with it.
    progress: tuple[float, float | None] | None = None  # The latest `done` and `total`.
    sent_progress: tuple[float, float | None] | None = None
    progress_due = 0.0  # When its progress may next be sent.

    def __init__(self, task_id: int = 0, since: float | None = None) -> None:
        self.id = task_id
        self.thread = get_ident()
        self.cancelled = False
        # When its loading, running or packing began. None while its time is not counted.
        self.since = since

    def labels(self) -> dict[str, str]:
        return dict((self.context or {}).get(CONTEXT_KEY, ()))


class _Process:
    def __init__(self) -> None:
        # Defaults on the class would make each of these slower to read.
        self.is_worker = False
        self.state: Any = None
        self.slot: tuple[int, str] | None = None  # Its index, and the name of the pool.
        self.parent_main = "__main__"  # What the parent calls its script's module.
        self.progress_sender: Any = None
        # With concurrency 1 the task is kept here, so that threads which it starts see it too.
        self.only_task: RunningTask | None = None


process = _Process()
registry: dict[str, Callable[..., Any]] = {}
context_task: ContextVar[RunningTask | None] = ContextVar("glasspool_task", default=None)
loading: ContextVar[bool] = ContextVar("glasspool_loading", default=False)


def current_task() -> RunningTask | None:
    return process.only_task or context_task.get()


def note_arguments_loaded() -> None:
    """Unpickled between a call's arguments and its callable, so an error can say which failed."""
    if task := current_task():
        task.part = "callable"


def refuse_while_loading() -> None:
    task = current_task()
    if loading.get() or (task is not None and task.loading):
        raise RuntimeError(
            "A pool was started while a worker was importing a module, so each worker would "
            "start more workers without end. Constructing a pool at import is fine, but start "
            'it under `if __name__ == "__main__":` or `if not glasspool.is_worker():`.'
        )


if TYPE_CHECKING:

    @overload
    def register(target: str) -> Callable[[F], F]: ...
    @overload
    def register(target: F) -> F: ...


def register(target: Any) -> Any:
    """Let a function of the pool's `module` be run by name: its own, or the one given."""

    def add(fn: F) -> F:
        name = str.__str__(target) if isinstance(target, str) else fn.__name__
        if process.is_worker and _origin(registry.get(name, fn)) != _origin(fn):
            raise ValueError(
                f"The task name {name!r} is registered twice, by {_origin(registry[name])} and "
                f'{_origin(fn)}. Give one of them another with @register("name").'
            )
        registry[name] = fn
        return fn

    return add if isinstance(target, str) else add(target)


def _origin(fn: object) -> str:
    return f"{getattr(fn, '__module__', None)}.{getattr(fn, '__qualname__', type(fn).__name__)}"


def cancelled() -> bool:
    """Whether this task was cancelled or has timed out. Always false outside a worker."""
    task = current_task()
    return task is not None and task.cancelled


def check_cancelled() -> None:
    """Raise `TaskCancelled` if `cancelled()` is true."""
    if cancelled():
        raise TaskCancelled


def report_progress(done: float, total: float | None = None) -> None:
    """Say how far this task is. It is cheap enough for an inner loop, and ignored outside a task.

    The pool gets the latest value at most ten times a second, as `task:progress` and in `tasks()`.
    """
    if (task := process.only_task or context_task.get()) is None:
        return
    if type(done) is not int:
        done = _plain_number("done", done)
    if total is not None and type(total) is not int:
        total = _plain_number("total", total)
    task.progress = done, total
    if monotonic() >= task.progress_due:
        process.progress_sender.send(task)


def _plain_number(name: str, value: Any) -> float:
    """A NumPy number, say, must not make the parent import NumPy."""
    if not hasattr(value, "__float__") or isinstance(value, str | bytes):
        raise TypeError(f"report_progress takes a number as {name}, not {type(value).__name__}")
    number = float(value)
    if number - number != 0:
        raise ValueError(f"report_progress takes a finite number as {name}, not {number}")
    return int(number) if number.is_integer() and not isinstance(value, float) else number


def worker_state() -> Any:
    """What the pool's initializer returned or yielded in this worker."""
    if not process.is_worker:
        raise RuntimeError(
            "worker_state() exists only inside a pool's worker. Run this function through a "
            "pool that has an initializer, or patch worker_state in a unit test."
        )
    return process.state


def is_worker() -> bool:
    """Whether this process is a pool's worker."""
    return process.is_worker
