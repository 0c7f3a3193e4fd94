"""The steps that move a task: out of the queue, onto a worker, back again, and to its end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from .. import events
from .._errors import RejectedError, name_the_task
from .._values.timing import NEVER
from . import errors
from .fairness import FairQueue
from .fleet import Fleet
from .groups import Groups, unfinished_members
from .pinned import Pinned
from .queue import Estimates, Queue
from .records import LARGE, MEDIUM, SMALL, Group, Grouping, Size, Slot, Task
from .states import AHEAD, DONE, GROUPED, NEW, OFF_CLOCK, QUEUED, RUNNING, STOPPING, Phase

# Makes a task ready to send and gives its size, or else says how the task ends.
Pack = Callable[[Any], Size | tuple[events.Outcome, BaseException]]

NOT_SHORT = 1.0  # The run time to expect of a task that is not known to be short.


class Dispatcher:
    def __init__(self, fleet: Fleet, pack: Pack) -> None:
        self.fleet, self.rules, self._outbox, self._pack = fleet, fleet.rules, fleet.outbox, pack
        max_wait, label = self.rules.max_queue_wait, self.rules.fair_by
        self.fair_queue = None if label is None else FairQueue(max_wait, label)
        self.queue = self.fair_queue or Queue(max_wait)
        self.groups = Groups(self.queue, self._outbox)
        self.pinned = Pinned(fleet, self)
        self._pinned_slots = self.pinned.slots
        self.estimates = Estimates()
        self.unfinished: dict[int, Task] = {}
        self.held_places: set[int] = set()  # Of batches that have more tasks to submit.

    def dispatch(self, now: float) -> None:
        """Start waiting tasks in the free lanes, and start workers for the rest if allowed."""
        if self._pinned_slots:
            self.pinned.start(now)
        free, temporary, queue = self.fleet.free, self.fleet.temporary, self.queue
        while free and (task := self.next_task(now)):
            if task.grouping and not (task := self._form_group(task, task.grouping, now)):
                continue
            if self.rules.concurrency == 1 and not temporary:
                slot = free.popitem()[0]
            elif fit := [s for s in free if not task.may_hold_a_lane or temporary.get(s, True)]:
                slot = min(fit, key=lambda slot: len(slot.tasks))
                if len(slot.tasks) + 1 == self.rules.concurrency or slot.tasks_left == 1:
                    del free[slot]
            else:
                break
            if task.members:
                self._start_members(slot, task, now)
            else:
                queue.pop()
            self.send(slot, task, NEVER, now)
            self.start(slot, task, now)
            if temporary and task.may_hold_a_lane and slot in temporary:
                self.fleet.retire_temporary(slot, now)  # It was started for this one stream.
        if queue.line and self.fleet.elastic:
            self.fleet.grow(queue.count, now)

    def next_task(self, now: float) -> Task | None:
        """The task at the head of the line, packed and with its run time estimated."""
        queue = self.queue
        while task := queue.peek_unblocking() if self.fleet.temporary else queue.peek():
            if self.held_places and self._is_behind_a_batch(task):
                self._outbox.wake(queue.next_expiry())  # A task that found a free lane set none.
                return None
            if now - task.submitted > self.rules.max_queue_wait and not task.in_batch:
                self.expire(task, now)
            elif not isinstance(packed := self._pack(task), Size):
                self.finish(task, *packed, now)
            else:
                expected = self.estimates.get(task.estimate_key, NOT_SHORT)
                if packed is not SMALL:
                    least = self.fleet.timing.medium_task if packed is MEDIUM else NOT_SHORT
                    expected = max(expected, least)
                task.packed_size, task.expected_time = packed, expected
                return task
        return None

    def pack(self, task: Task, now: float) -> bool:
        """For a task that is not from the line. If it cannot be packed, it has ended."""
        if not isinstance(packed := self._pack(task), Size):
            self.finish(task, *packed, now)
            return False
        task.packed_size, task.expected_time = packed, NOT_SHORT
        return True

    def _is_behind_a_batch(self, task: Task) -> bool:
        return (-task.priority, task.place or task.id) > (0, min(self.held_places))

    def send(self, slot: Slot, task: Task, start_by: float, now: float) -> None:
        task.slot, task.sent, task.start_by = slot, now, start_by
        slot.tasks[task.id] = task
        slot.expected_time += task.expected_time
        slot.tasks_left -= 1
        slot.worker.send(task)

    def start(self, slot: Slot, task: Task, at: float) -> None:
        """Count the task as started, though its worker may not have claimed it yet."""
        self.queue.remove(task)
        first = task.worker is None
        task.started = task.deadline_set_at = at
        task.wait = at - task.submitted
        task.worker, task.pid, task.node = slot.index, slot.pid, slot.node
        if task.packed_size is LARGE:
            task.phase = OFF_CLOCK
            task.deadline = at + self.rules.start_timeout
        else:
            task.phase = RUNNING
            task.deadline = at + task.timeout
        outbox = self._outbox
        if task.deadline < outbox.wake_at:
            outbox.wake_at = task.deadline
        self.fleet.may_have_room[slot] = None
        if first and "task:started" in outbox.wanted:
            outbox.emit(
                events.TaskStarted,
                task,
                task=task.name,
                task_id=task.id,
                labels=task.labels,
                worker=slot.index,
                pid=slot.pid,
                wait=task.wait,
            )

    def unassign(self, slot: Slot, task: Task, phase: Phase = DONE) -> None:
        del slot.tasks[task.id]
        slot.expected_time = slot.expected_time - task.expected_time if slot.tasks else 0.0
        if task.phase is STOPPING:
            slot.stopping_tasks -= 1
        task.slot, task.deadline, task.phase = None, NEVER, phase

    def take_back(self, slot: Slot, task: Task) -> None:
        """The worker will never run the task. If its caller still waits, it is in line again."""
        started = task.phase is not AHEAD
        if task.members:
            task.outcome = "cancelled"  # Its items will form a new group.
            for item in unfinished_members(task):
                del self.groups.running[item]
                self._put_back(slot, item, started)
        self.unassign(slot, task, QUEUED if task.outcome is None else DONE)
        slot.tasks_left += 1
        if task.outcome is None:
            self._put_back(slot, task, started)

    def _put_back(self, slot: Slot, task: Task, started: bool) -> None:
        if started:
            task.started = task.stuck_since = None
            task.times_taken_back += 1
            self.queue.readmit(task)
        if task.grouping:
            self.groups.add(task, task.grouping)
        elif task not in slot.pinned:
            self.queue.push(task)
        self._outbox.wake(self.queue.expiry(task))

    def reject(self, task: Task, error: RejectedError, wait: float | None, now: float) -> None:
        self._leave_queue(task)
        self._outbox.emit(
            events.WorkerRejected,
            task,
            task=task.name,
            task_id=task.id,
            labels=task.labels,
            reason=error.reason,
            queue_depth=self.queue.count,
            max_queue=None if self.rules.max_queue == NEVER else self.rules.max_queue,
            projected_wait=wait,
        )
        self.finish(task, "rejected", error, now)

    def expire(self, task: Task, now: float) -> None:
        self.reject(task, errors.queue_wait(self.rules, task, None), None, now)

    def fail_to_start(self, task: Task, now: float) -> None:
        self.finish(task, "crash", errors.cannot_start(self.rules, self.fleet.last_failure), now)

    def finish(self, task: Task, outcome: events.Outcome, value: Any, now: float) -> None:
        """Release the caller, unless that has been done. The task may stay on its worker."""
        if task.outcome is not None:
            return
        if outcome != "ok":
            task.note_cost(now)
        if task.members:
            self._finish_group(cast(Group, task), outcome, value, now)
            return
        task.outcome, task.value = outcome, value
        if outcome != "ok":
            name_the_task(value, task.id, task.labels)
            self._leave_queue(task)
            if task.phase is GROUPED:
                self._leave_group(task, now)
            if task.started is not None:
                task.duration = task.duration or now - task.started
            elif task.worker is None or task.times_taken_back:
                task.wait = now - task.submitted
        del self.unfinished[task.id]
        self.fleet.totals.outcomes[outcome] += 1
        self._outbox.items.append(task)

    def _leave_queue(self, task: Task) -> None:
        if task.phase is NEW:
            task.phase = DONE
        elif task.phase is QUEUED or task.phase is AHEAD:
            task.phase = DONE
            self.queue.remove(task)
            self.queue.compact()
            if task.grouping:
                self.groups.remove(task)

    # Items of a `batched` function

    def _form_group(self, first: Task, grouping: Grouping, now: float) -> Task | None:
        """The packed group of the item at the head of the line. None if all its items failed."""
        self.queue.pop()
        group = grouping.new_group(first)
        for item in self.groups.take(first):
            if now - item.submitted > self.rules.max_queue_wait:
                self.expire(item, now)
            elif error := group.add(item):
                self.finish(item, "error", error, now)
            elif len(group.members) == grouping.max_size:
                break
        if not (group.members and self.pack(group, now)):
            return None
        group.phase, group.submitted = QUEUED, first.submitted
        group.times_taken_back = max(item.times_taken_back for item in group.members)
        self.queue.add(group)
        return group

    def _start_members(self, slot: Slot, group: Task, now: float) -> None:
        group.worker = slot.index  # So that its own start has no event.
        for item in group.members:
            self.start(slot, item, now)
            item.phase, item.deadline, item.group_size = GROUPED, NEVER, len(group.members)
            self.groups.remove(item)
            self.groups.running[item] = group
        self.queue.compact()

    def _leave_group(self, item: Task, now: float) -> None:
        """The item ends before its group, and is charged its share of the time so far."""
        cast(Group, self.groups.running.pop(item)).note_cost_of(item, now)
        item.phase, item.duration = DONE, (now - (item.started or now)) / item.group_size

    def _finish_group(self, group: Group, outcome: events.Outcome, value: Any, now: float) -> None:
        """The items' durations add up to the group's, so that sums of them stay true."""
        group.outcome = outcome
        ends = group.split(outcome, value)
        duration = group.duration or (0.0 if group.started is None else now - group.started)
        uncharged = max(duration - sum(item.duration for item in group.members), 0.0)
        for item, _, _ in ends:
            if self.groups.running.pop(item, None):
                item.phase, item.duration = DONE, uncharged / len(ends)
                item.started = group.started
        for item, its_outcome, its_value in ends:
            self.finish(item, its_outcome, its_value, now)
        if outcome == "ok" and (grouping := (item := group.members[0]).grouping):
            # The least that an item can take, so that none is refused for a wait that is not real.
            self.estimates.observe(item.estimate_key, duration / grouping.max_size)
