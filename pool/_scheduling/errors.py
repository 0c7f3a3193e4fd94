"""The errors that the scheduler gives, each saying what happened and what to change."""

from __future__ import annotations

from collections.abc import Iterable

from .._errors import (
    PoolClosedError,
    PoolError,
    QueueFullError,
    QueueWaitError,
    RejectedError,
    TaskAbortedError,
    TaskTimeoutError,
    WorkerCrashError,
    qualified_name,
    safe_str,
)
from .._values.death import Death
from ..events import ErrorInfo
from .records import Task
from .rules import Rules


class WorkerGoneError(PoolError):
    """Ends a task of a broadcast whose worker ended first. No caller is given it."""


def worker_gone(rules: Rules, task: Task, index: int) -> WorkerGoneError:
    return WorkerGoneError(
        f"Worker {index} of pool {rules.name!r} ended before it could start {task.name}."
    )


def queue_full(rules: Rules, task: Task, retry_after: float) -> QueueFullError:
    whose = f", and its {rules.fair_by} has the most tasks waiting" if rules.fair_by else ""
    return QueueFullError(
        f"Pool {rules.name!r} refused {task.name}: no worker is free and the queue is full "
        f"(max_queue={rules.max_queue}){whose}. Retry later, or raise max_queue or the number of "
        "workers.",
        retry_after=retry_after,
    )


def queue_wait(rules: Rules, task: Task, projected: float | None) -> QueueWaitError:
    limit = rules.max_queue_wait
    what = "it did not start within" if projected is None else f"a {projected:.3g} s wait is over"
    return QueueWaitError(
        f"Pool {rules.name!r} refused {task.name}: {what} max_queue_wait={limit:g} s. "
        "Retry later, or raise max_queue_wait or the number of workers.",
        retry_after=max(limit, (projected or 0) - limit),
    )


def timed_out(rules: Rules, task: Task, stack: str | None) -> TaskTimeoutError:
    option, limit, doing = "timeout", task.timeout, "running"
    if task.stuck_loading:
        option, limit, doing = "start_timeout", rules.start_timeout, "being imported or copied"
    return TaskTimeoutError(
        f"{task.name} was still {doing} after {option}={limit:g} s in pool {rules.name!r}. "
        f"If it needs longer, raise {option}.",
        timeout=limit,
        stack=stack,
    )


def aborted(rules: Rules, task: Task) -> TaskAbortedError:
    return TaskAbortedError(f"{task.name} was aborted, as task {task.id} of pool {rules.name!r}.")


def explain(death: Death) -> str:
    if death.detail:
        return death.detail
    if death.signal == "SIGKILL":
        return (
            "it got SIGKILL; if the system ran out of memory, set memory_limit or use fewer workers"
        )
    return f"it got {death.signal}" if death.signal else f"it exited with code {death.exit_code}"


def killed_for_another(reason: str, signal: str | None) -> Death:
    detail = f"the pool killed it to stop another task ({reason}); see concurrency"
    return Death("killed", signal=signal, detail=detail)


def unresponsive(rules: Rules, output_stalled: bool) -> Death:
    limit = f"start_timeout={rules.start_timeout:g} s"
    if output_stalled:
        detail = (
            f"its output was cut off or garbled, and no more came within {limit}; it was stopped, "
            "or a task wrote to the pool's pipe or closed it"
        )
    else:
        detail = (
            f"it took up no task within {limit}; it was stopped, or held up by a thread or "
            "finalizer that was left behind in it"
        )
    return Death(
        "killed", signal="SIGKILL", stack=f"The worker was killed: {detail}.\n", detail=detail
    )


def crashed(rules: Rules, task: Task, pid: int | None, death: Death) -> WorkerCrashError:
    if task.started is None:
        message = f"Workers of pool {rules.name!r} keep dying before they start {task.name}"
        return _crash_error(f"{message}. The last was {pid}: {explain(death)}.", death)
    return _crash_error(
        f"Worker {pid} of pool {rules.name!r} died while running {task.name}: {explain(death)}. "
        "The task may have done part of its work, so it was not retried.",
        death,
    )


def cannot_start(rules: Rules, death: Death) -> WorkerCrashError:
    message = f"Workers of pool {rules.name!r} cannot start: {explain(death)}."
    if not death.final:  # A final death's detail has its own advice.
        message += (
            " Check its module, initializer and limits; the pool tries again when work arrives, "
            "every 10 s at most."
        )
    return _crash_error(message, death)


def cannot_restart(rules: Rules, death: Death) -> WorkerCrashError:
    return _crash_error(
        f"Pool {rules.name!r} keeps its old settings, because a new worker could not start: "
        f"{explain(death)}.",
        death,
    )


def _crash_error(message: str, death: Death) -> WorkerCrashError:
    return WorkerCrashError(
        message,
        cause=death.cause,
        exit_code=death.exit_code,
        signal=death.signal,
        stack=death.stack,
    )


def closed(name: str, how: str) -> PoolClosedError:
    return PoolClosedError(f"Pool {name!r} {how}.")


def closed_by_reader(rules: Rules, task: Task) -> PoolClosedError:
    return closed(
        rules.name,
        f"was closed by the reader of {task.name}, which then read nothing for start_timeout="
        f"{rules.start_timeout:g} s. Leave the stream's block before closing the pool",
    )


def unexpected_keywords(method: str, keywords: Iterable[str]) -> TypeError:
    name = next(iter(keywords))
    if (method, name) == ("map", "return_exceptions"):
        return TypeError(
            "Only Pool.map takes return_exceptions. To keep an Executor's other results after a "
            "failure, submit() each item."
        )
    return TypeError(
        f"{method}() got an unexpected keyword argument {name!r}. To pass it to the task, use "
        f"functools.partial(fn, {name}=...)."
    )


def describe(error: BaseException) -> ErrorInfo:
    """One of the pool's own errors, as plain data."""
    reason: str | None = None
    signal = None
    if isinstance(error, WorkerCrashError):
        reason, signal = error.cause, error.signal
    elif isinstance(error, RejectedError):
        reason = error.reason
    kind, stack = type(error), getattr(error, "stack", None)
    return ErrorInfo(kind.__name__, safe_str(error), stack, reason, signal, qualified_name(kind))
