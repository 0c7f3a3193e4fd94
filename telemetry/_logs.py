"""Logs a pool's incidents, and passes its tasks' own records to this process's handlers."""

from __future__ import annotations

import logging
from collections import Counter
from time import monotonic
from typing import Any

from opentelemetry import trace

from .. import events
from .._engine.core import Core

SLOW_AFTER = 60.0
REFUSALS_EVERY = 10.0

_log = logging.getLogger("glasspool")
# Any change of level empties every logger's cache, which is the only notice that logging gives.
_canary: Any = logging.getLogger("glasspool._levels")


def _with_stack(stack: str | None) -> str:
    return f"\n{stack.rstrip()}" if stack else ""


class Logs:
    def __init__(self, pool: Core) -> None:
        self._pool = pool
        self._name = pool.name
        self._levels: tuple[int, dict[str, int]] = (0, {})
        self._seen = object()
        self._refused: Counter[str] = Counter()
        self._quiet_until: dict[str, float] = {}
        self._slow: set[int] = set()
        self._subscriptions = [
            pool.bus.subscribe("worker:crash", self._crashed),
            pool.bus.subscribe("worker:timeout", self._timed_out),
            pool.bus.subscribe("worker:dead", self._dead),
            pool.bus.subscribe("worker:rejected", self._rejected),
        ]

    def close(self) -> None:
        for unsubscribe in self._subscriptions:
            unsubscribe()

    def _write(self, level: int, message: str, *args: object) -> None:
        _log.log(
            level, f"Pool %r: {message}", self._name, *args, extra={"glasspool_pool": self._name}
        )

    def _worker(self, index: int, pid: int | None) -> str:
        node = self._pool.node_of(index) if pid else None
        return f"worker {index} (pid {pid}{f' on {node}' if node else ''})"

    def _crashed(self, event: events.WorkerCrash) -> None:
        how = event.signal or (event.exit_code is not None and f"code {event.exit_code}")
        self._write(
            logging.ERROR,
            "%s crashed: %s%s%s%s",
            self._worker(event.worker, event.pid),
            event.cause,
            f", {how}" if how else "",
            f", while running {', '.join(event.tasks)}" if event.tasks else "",
            _with_stack(event.stack),
        )

    def _timed_out(self, event: events.WorkerTimeout) -> None:
        message = "%s timed out after %g s in %s%s"
        worker, stack = self._worker(event.worker, event.pid), _with_stack(event.stack)
        self._write(logging.WARNING, message, event.task, event.timeout, worker, stack)

    def _dead(self, event: events.WorkerDead) -> None:
        driver = self._pool.driver
        stack = _with_stack(driver.scheduler.fleet.last_failure.stack if driver else None)
        self._write(
            logging.ERROR, "slot %d is dead: its workers cannot start%s", event.worker, stack
        )

    def _rejected(self, event: events.WorkerRejected) -> None:
        reason, now = event.reason, monotonic()
        self._refused[reason] += 1
        if now >= self._quiet_until.get(reason, 0):
            self._quiet_until[reason] = now + REFUSALS_EVERY
            message = "refused %r for %s with %d waiting (%d refused since the last such line)"
            count = self._refused.pop(reason)
            self._write(logging.WARNING, message, event.task, reason, event.queue_depth, count)

    def report_slow_tasks(self) -> None:
        if (driver := self._pool.driver) is None:
            return
        cutoff = monotonic() - SLOW_AFTER
        slow = {
            task.id: (connection, task.name)
            for connection in driver.connections.values()
            for task in connection.slot.tasks.values()
            if task.started is not None and task.started <= cutoff
        }
        new = {task_id: found for task_id, found in slow.items() if task_id not in self._slow}
        self._slow = set(slow)

        async def report() -> None:
            stacks = await driver.stacks.by_task({connection for connection, _ in new.values()})
            for task_id, (connection, name) in new.items():
                slot = connection.slot
                stack = _with_stack(stacks.get(slot, {}).get(task_id))
                message = "%s is still running after %g s in %s%s"
                worker = self._worker(slot.index, slot.pid)
                self._write(logging.WARNING, message, name, SLOW_AFTER, worker, stack)

        if new:
            driver.loop.spawn(report)

    def levels(self) -> object:
        """This process's levels, for workers. The same object until one of them changes."""
        if _canary._cache.get("seen") is not self._seen:
            self._seen = _canary._cache.setdefault("seen", object())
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

    def accept(self, task: str | None, task_id: int, data: Any) -> None:
        fields, ids = data
        logger = logging.getLogger(fields["name"])
        if not logger.isEnabledFor(fields["levelno"]):
            return
        span = trace.INVALID_SPAN
        if ids is not None:
            from ._span_transfer import from_ids

            span = trace.NonRecordingSpan(from_ids(ids))
        # Record factories, filters and handlers that look for the current span find the task's.
        with trace.use_span(span):
            record = logging.makeLogRecord(fields)
            vars(record).update(
                glasspool_pool=self._name, glasspool_task=task, glasspool_task_id=task_id or None
            )
            # These names are common, and the application's own use of them comes first.
            vars(record).setdefault("trace_id", ids and f"{ids[0]:032x}")
            vars(record).setdefault("span_id", ids and f"{ids[1]:016x}")
            logger.handle(record)
