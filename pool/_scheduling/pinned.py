"""Runs tasks that are each meant for one worker, as those of a broadcast are.

Such a task counts as waiting but never stands in line. It starts in its worker's next free lane,
even if that worker is retiring. No other worker runs it, not even a replacement.
"""

from __future__ import annotations

from typing import Any, Protocol

from .. import events
from .._values.timing import NEVER
from . import errors
from .fleet import Fleet
from .records import Slot, Task
from .states import DONE, QUEUED, State


class Steps(Protocol):
    """What is used here of `Dispatcher`."""

    def pack(self, task: Task, now: float) -> bool: ...
    def send(self, slot: Slot, task: Task, start_by: float, now: float) -> None: ...
    def start(self, slot: Slot, task: Task, at: float) -> None: ...
    def finish(self, task: Task, outcome: events.Outcome, value: Any, now: float) -> None: ...


class Pinned:
    def __init__(self, fleet: Fleet, steps: Steps) -> None:
        self._fleet, self._steps = fleet, steps
        self.slots: dict[Slot, None] = {}  # Those that have such a task, waiting or running.

    def live_workers(self) -> list[Slot]:
        """The slots whose present worker takes tasks, or will once it is ready. One per index."""
        return [
            slot
            for slot in self._fleet.slots
            if slot.state in (State.STARTING, State.READY)
            and not (slot.retiring or slot.predecessor or slot.dismissed)
        ]

    def add(self, slot: Slot, task: Task) -> None:
        task.phase = QUEUED
        slot.pinned.append(task)
        self.slots[slot] = None

    def start(self, now: float) -> None:
        """Call before any task from the line is given a lane."""
        for slot in list(self.slots):
            for task in slot.pinned:
                if task.phase is QUEUED and self._has_lane(slot) and self._steps.pack(task, now):
                    self._steps.send(slot, task, NEVER, now)
                    self._steps.start(slot, task, now)
                    if not self._has_lane(slot):
                        self._fleet.free.pop(slot, None)
            slot.pinned = [task for task in slot.pinned if task.phase is not DONE]
            if not slot.pinned:
                del self.slots[slot]
                if slot.retiring:
                    self._fleet.released(slot, now)

    def _has_lane(self, slot: Slot) -> bool:
        return (
            slot.state is State.READY
            and slot.tasks_left > 0
            and len(slot.tasks) < self._fleet.rules.concurrency
            and not slot.stopping_tasks
            and slot.unresponsive_since is None
        )

    def worker_exited(self, slot: Slot, now: float) -> None:
        for task in slot.pinned:
            if task.phase is QUEUED:
                error = errors.worker_gone(self._fleet.rules, task, slot.index)
                self._steps.finish(task, "cancelled", error, now)
        slot.pinned = []
        self.slots.pop(slot, None)
