"""Looking at a running pool: its statistics and its tasks' stacks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._loops.loop import Loop, Waiter, wait, wake
from .._pickling.stacks import Location, format_stack
from .._scheduling.records import Slot, Task, Totals
from .._scheduling.scheduler import Scheduler
from .._scheduling.states import AHEAD, NEW, QUEUED, State
from .._transport import wire
from .._values.stats import PoolState, PoolStats, Progress, TaskStats, WorkerState, WorkerStats
from .._values.timing import Timing

if TYPE_CHECKING:
    from .connection import Connection

HOLDS_THE_GIL = (
    "No answer: the worker is in C code that is holding the GIL, or is stopped.\n"
    "To find the line, set a `timeout`: its error has the stack.\n"
)


def snapshot(state: PoolState, size: int, totals: Totals, scheduler: Scheduler | None) -> PoolStats:
    """May run on any thread, so it reads only through operations that the GIL makes atomic."""
    live: dict[str, Any] = {}
    if scheduler is not None:
        now, fleet, queued = monotonic(), scheduler.fleet, scheduler.queue.count
        slots = sorted(fleet.slots, key=lambda slot: slot.index)
        workers = tuple(filter(None, (_worker(slot, fleet.closed, now) for slot in slots)))
        states = [worker.state for worker in workers]
        live = {
            "target": fleet.target,
            "ready": states.count("idle") + states.count("busy"),
            "busy": states.count("busy"),
            "dead": states.count("dead"),
            "queued": queued,
            "backlog": max(scheduler.backlog(), 0),
            "running": max(len(scheduler.unfinished) - queued, 0),
            "workers": workers,
        }
    outcomes = totals.outcomes.copy()
    return PoolStats(
        state=state,
        size=size,
        completed=outcomes["ok"],
        failed=outcomes["error"] + outcomes["timeout"] + outcomes["crash"],
        cancelled=outcomes["cancelled"],
        rejected=outcomes["rejected"],
        restarts=totals.restarts,
        **live,
    )


def _worker(slot: Slot, closed: bool, now: float) -> WorkerStats | None:
    phase, tasks = slot.state, list(slot.tasks.values())
    if phase is State.EMPTY:
        return None
    state: WorkerState = "restarting"
    if phase is State.READY:
        state = "busy" if tasks else "idle"
    elif phase is State.DEAD:
        state = "dead"
    elif phase is State.STARTING and not slot.replaces:
        state = "starting"
    elif closed or slot.dismissed or slot.ending == "idle":
        state = "stopping"
    running = tuple(task_stats(task, now) for task in tasks if task.started is not None)
    name, seconds = (running[0].name, running[0].running_for) if running else (None, None)
    return WorkerStats(slot.index, slot.pid, state, name, seconds, slot.node, running)


def task_stats(task: Task, now: float) -> TaskStats:
    is_queued = task.phase in (NEW, QUEUED, AHEAD)
    started, progress = task.started, task.progress
    return TaskStats(
        id=task.id,
        name=task.name,
        labels=task.labels,
        state="queued" if is_queued else "running",
        age=max(now - (task.submitted or now), 0.0),
        running_for=0.0 if started is None else max(now - started, 0.0),
        worker=None if is_queued else task.worker,
        progress=progress and Progress(*progress),
    )


class StackRequests:
    """Asks workers' helper threads. It never signals, so it cannot harm a worker."""

    def __init__(self, loop: Loop, timing: Timing) -> None:
        self._loop, self._timing = loop, timing
        self._ids = itertools.count()
        self._open: dict[int, tuple[dict[Slot, Any], set[Slot], Waiter]] = {}

    async def by_task(self, connections: Iterable[Connection]) -> dict[Slot, dict[int, str]]:
        """For each busy slot, the stack of each running task by its id."""
        request, waiter = next(self._ids), self._loop.waiter()
        answers: dict[Slot, dict[int, str]] = {}
        for connection in connections:
            if tasks := connection.slot.tasks:
                running = [task.id for task in tasks.values() if task.phase is not AHEAD]
                answers[connection.slot] = dict.fromkeys(running, HOLDS_THE_GIL)
                connection.control(wire.STACKS, request)
        if answers:
            self._open[request] = answers, set(answers), waiter
            try:
                await wait(self._loop, waiter, self._timing.stacks_wait)
            finally:
                del self._open[request]
        return {slot: stacks for slot, stacks in answers.items() if stacks}

    def answered(self, request: int, slot: Slot, frames: dict[int, list[Location]]) -> None:
        if request in self._open:
            answers, pending, waiter = self._open[request]
            if slot in pending:
                stacks = {task_id: format_stack(stack) for task_id, stack in frames.items()}
                answers[slot] = {task_id: stack for task_id, stack in stacks.items() if stack}
                pending.remove(slot)
            if not pending:
                wake(waiter)

    def exited(self, slot: Slot) -> None:
        for request in self._open:
            self.answered(request, slot, {})
