"""A pool's unfinished tasks, for any thread: listing them, and aborting one."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from time import monotonic

from .._scheduling.records import Task
from .._scheduling.states import AHEAD, QUEUED
from .._values.stats import TaskStats
from .driver import Driver
from .inspect import task_stats


def unfinished(driver: Driver | None) -> dict[int, Task]:
    """The scheduler's own table. Other threads may only copy it or look up an id."""
    return {} if driver is None or driver.ended or driver.forked else driver.scheduler.unfinished


def list_tasks(
    driver: Driver | None, arriving: Iterable[Task] = (), limit: int | None = None
) -> list[TaskStats]:
    """`arriving` were on their way to the scheduler just before this call."""
    tasks = {task.id: task for task in arriving} | unfinished(driver).copy()
    now = monotonic()
    oldest_first = (tasks[id_] for id_ in sorted(tasks) if tasks[id_].outcome is None)
    return [task_stats(task, now) for task in islice(oldest_first, limit)]


def oldest_wait(driver: Driver | None) -> float | None:
    tasks = unfinished(driver)
    if driver is None or not (tasks and driver.scheduler.queue.count):
        return None
    # The table is in order of submission, so only running tasks can come before the one sought.
    in_order = tasks.values() if driver.loop.is_current() else tasks.copy().values()
    oldest = next((task for task in in_order if task.phase in (QUEUED, AHEAD)), None)
    return None if oldest is None else monotonic() - oldest.submitted


def abort_task(driver: Driver | None, task_id: int) -> bool:
    """Abort the task now, or from another thread as soon as the pool's event loop can."""
    if driver is None or (task := unfinished(driver).get(task_id)) is None:
        return False
    if driver.loop.is_current():
        driver.scheduler.abort(task, monotonic())
        driver.settle()
    else:
        driver.loop.call_from_thread(lambda: abort_task(driver, task_id))
    return True
