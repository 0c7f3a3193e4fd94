"""Logs a pool's incidents, and passes its tasks' own records to this process's handlers."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import monotonic
from typing import Any

from opentelemetry import trace

from ... import events
from ...hooks import Hook, PoolView
from .._shared import Shared, labels_text

SLOW_AFTER = 60.0
REFUSALS_EVERY = 10.0

_log = logging.getLogger("glasspool")
# Any change of level empties every logger's cache, which is the only notice that logging gives.
_level_watcher: Any = logging.getLogger("glasspool._levels")


def _with_stack(stack: str | None) -> str:
    return f"\n{stack.rstrip()}" if stack else ""


def _task(name: str, labels: Mapping[str, str]) -> str:
    return f"{name} ({labels_text(labels)})" if labels else name


def _in_common(labels: Sequence[Mapping[str, str]]) -> dict[str, str]:
    first = labels[0] if labels else {}
    return {name: text for name, text in first.items() if all(x.get(name) == text for x in labels)}


def _worker(index: int, pid: int | None, node: str | None) -> str:
    return f"worker {index} (pid {pid}{f' on {node}' if pid and node else ''})"


class Logs(Hook):
    worker_module = __package__

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._levels: tuple[int, dict[str, int]] = (0, {})
        self._seen = object()
        self._refused: Counter[str] = Counter()
        self._quiet_until: dict[str, float] = {}
        self._slow: set[int] = set()

    def attached(self, pool: PoolView) -> None:
        self._pool, self._name = pool, pool.name
        pool.on("worker:crash", self._crashed)
        pool.on("worker:timeout", self._timed_out)
        pool.on("worker:dead", self._dead)
        pool.on("worker:rejected", self._rejected)

    def _write(self, level: int, labels: Mapping[str, str], message: str, *args: object) -> None:
        if _log.isEnabledFor(level):
            file, line, function, _ = _log.findCaller()
            message, args = f"Pool %r: {message}", (self._name, *args)
            record = _log.makeRecord(_log.name, level, file, line, message, args, None, function)
            vars(record)["glasspool_pool"] = self._name
            # Not passed as `extra`, which fails if the application's record factory sets the name.
            vars(record).setdefault("labels", dict(labels))
            _log.handle(record)

    def _crashed(self, event: events.WorkerCrash) -> None:
        how = event.signal or (event.exit_code is not None and f"code {event.exit_code}")
        tasks = ", ".join(map(_task, event.tasks, event.labels))
        self._write(
            logging.ERROR,
            _in_common(event.labels),
            "%s crashed: %s%s%s%s",
            _worker(event.worker, event.pid, event.node),
            event.cause,
            f", {how}" if how else "",
            f", while running {tasks}" if tasks else "",
            _with_stack(event.stack),
        )

    def _timed_out(self, event: events.WorkerTimeout) -> None:
        message = "%s timed out after %g s in %s%s"
        worker, stack = _worker(event.worker, event.pid, event.node), _with_stack(event.stack)
        task = _task(event.task, event.labels)
        self._write(logging.WARNING, event.labels, message, task, event.timeout, worker, stack)

    def _dead(self, event: events.WorkerDead) -> None:
        message = "slot %d is dead: its workers cannot start%s"
        self._write(logging.ERROR, {}, message, event.worker, _with_stack(event.stack))

    def _rejected(self, event: events.WorkerRejected) -> None:
        reason, now = event.reason, monotonic()
        self._refused[reason] += 1
        if now >= self._quiet_until.get(reason, 0):
            self._quiet_until[reason] = now + REFUSALS_EVERY
            message = "refused %s for %s with %d waiting (%d refused since the last such line)"
            count = self._refused.pop(reason)
            task = _task(repr(event.task), event.labels)
            self._write(
                logging.WARNING, event.labels, message, task, reason, event.queue_depth, count
            )

    def tick(self) -> None:
        """Log each slow task once."""
        logged, self._slow = self._slow, set()
        for worker in self._pool.stats().workers:
            for task in worker.tasks:
                if task.running_for >= SLOW_AFTER:
                    self._slow.add(task.id)
                    if task.id not in logged:
                        where = _worker(worker.index, worker.pid, worker.node)
                        log = partial(self._log_slow, task.name, task.labels, where)
                        self._pool.request_stack(task.id, log)

    def _log_slow(
        self, name: str, labels: Mapping[str, str], worker: str, stack: str | None
    ) -> None:
        message = "%s is still running after %g s in %s%s"
        task = _task(name, labels)
        self._write(logging.WARNING, labels, message, task, SLOW_AFTER, worker, _with_stack(stack))

    def worker_settings(self) -> object:
        """This process's levels, for workers. The same object until one of them changes."""
        if _level_watcher._cache.get("seen") is not self._seen:
            self._seen = _level_watcher._cache.setdefault("seen", object())
            manager = logging.root.manager
            loggers = {**manager.loggerDict, "": logging.root}
            levels = {
                name: logger.level
                for name, logger in loggers.items()
                if isinstance(logger, logging.Logger) and (logger.level or not name)
            }
            if (manager.disable, levels) != self._levels:
                self._levels = manager.disable, levels
        return self._levels

    def received(self, task: str | None, task_id: int | None, data: Any) -> None:
        if data is None:  # The worker could not format a record.
            self._shared.dropped["logs"] += 1
            return
        fields, error, ids, labels = data
        logger = logging.getLogger(fields["name"])
        if not logger.isEnabledFor(fields["levelno"]):
            return
        if error is not None:
            fields["exc_info"] = type(error), error, error.__traceback__
        # Record factories, filters and handlers that look for the current span find the task's.
        with _in_span(ids):
            record = logging.makeLogRecord(fields)
            vars(record).update(
                glasspool_pool=self._name, glasspool_task=task, glasspool_task_id=task_id
            )
            # These names are common, and the application's own use of them comes first.
            vars(record).setdefault("labels", labels)
            vars(record).setdefault("trace_id", ids and f"{ids[0]:032x}")
            vars(record).setdefault("span_id", ids and f"{ids[1]:016x}")
            _handle(logger, record, error)


def _in_span(ids: Any) -> AbstractContextManager[object]:
    if ids is None:
        return nullcontext()
    from .._tracing.span_transfer import from_ids

    return trace.use_span(trace.NonRecordingSpan(from_ids(ids)))


def _handle(logger: logging.Logger, record: logging.LogRecord, error: BaseException | None) -> None:
    if error is None:
        logger.handle(record)
        return
    # In an `except` block as in the task, since some formatters ask `sys.exc_info()`.
    frames = error.__traceback__
    try:
        raise error
    except BaseException:
        BaseException.with_traceback(error, frames)
        logger.handle(record)
