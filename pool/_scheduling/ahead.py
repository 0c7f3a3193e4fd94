"""Hands short tasks to busy workers, so that a worker need not be woken for each.

Such a task still counts as waiting. It is taken back before anything could make that show: a
cancel, a kill, a more urgent task, a free worker, or a slow task in front of it.
"""

from __future__ import annotations

from collections import deque

from .._values.timing import NEVER
from .dispatcher import Dispatcher
from .records import Slot, Task
from .states import AHEAD, QUEUED, RUNNING, State


class HandingAhead:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._fleet, self._queue = dispatcher, dispatcher.fleet, dispatcher.queue
        self._timing = self._fleet.timing
        self.slots: dict[Slot, None] = {}  # Those that may have a task to take back.
        self.lowest_priority: float = NEVER  # Of the tasks handed ahead.

    def balance(self, now: float) -> None:
        """Move waiting tasks between workers. Called once after a burst of other inputs."""
        fleet, timing = self._fleet, self._timing
        while fleet.free and self.slots:
            self.recall(next(iter(self.slots)), now)
            self._dispatcher.dispatch(now)
        if not (fleet.may_have_room and self._queue.line and fleet.rules.hand_ahead):
            return
        slots = deque(
            slot for slot in fleet.may_have_room if self.is_running_a_short_task(slot, now)
        )
        fleet.may_have_room.clear()
        # A task that waits on one worker can be overtaken on the others, out of turn.
        longest = timing.fair_ahead_task if fleet.rules.fair_by else timing.ahead_work
        while slots:
            slot = slots.popleft()
            is_full = (
                slot.expected_time >= timing.ahead_work or len(slot.tasks) > timing.ahead_tasks
            )
            if is_full or not slot.tasks_left or slot.retiring or slot.pinned:
                continue
            task = self._dispatcher.next_task(now)
            is_short = task and not task.grouping and task.expected_time <= longest
            if task is None or not is_short or (task.may_hold_a_lane and fleet.temporary):
                fleet.may_have_room = dict.fromkeys([slot, *slots])
                break
            self._queue.pop()
            task.phase = AHEAD
            self._dispatcher.send(slot, task, self._queue.expiry(task), now)
            self.slots[slot] = None
            if task.priority < self.lowest_priority:
                self.lowest_priority = task.priority
            slots.append(slot)
        if self.slots:
            fleet.outbox.wake(now + timing.short_task)

    def is_running_a_short_task(self, slot: Slot, now: float) -> bool:
        for task in slot.tasks.values():
            running = task.phase is RUNNING and task.outcome is None and slot.state is State.READY
            return (
                running
                and slot.unresponsive_since is None
                and now - (task.started or 0.0) < self._timing.short_task
            )
        return False

    def recall(self, slot: Slot, now: float, *, everything: bool = False) -> None:
        """Put the tasks handed ahead back in line.

        If the worker does not respond, or is lost (`everything`), all unclaimed tasks go back.
        """
        self.slots.pop(slot, None)
        if not self.slots:
            self.lowest_priority = NEVER
        for task_id in slot.worker.recall():
            if (task := slot.tasks.get(task_id)) is None:
                continue
            started = task.phase is not AHEAD and task.outcome is None
            if started and not everything and slot.unresponsive_since is None:
                task.start_by = NEVER
                slot.worker.send(task)
            else:
                self._dispatcher.take_back(slot, task)
        if not everything:
            if slot.unresponsive_since is not None:
                slot.worker.ping()
            self._fleet.may_have_room[slot] = None
            self._fleet.released(slot, now)

    def recall_to_line(self, task: Task, now: float) -> bool:
        """Recall the task if it was handed ahead. Returns whether it is now in line."""
        if task.phase is AHEAD and task.slot in self.slots:
            self.recall(task.slot, now)
        return task.phase is QUEUED

    def recall_all(self, now: float) -> None:
        for slot in list(self.slots):
            self.recall(slot, now)
