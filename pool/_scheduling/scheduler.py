"""The scheduler's inputs: what callers ask, what workers report, and the passing of time.

A slot is a place for one worker. A lane is room for one running task, and a worker has
`concurrency` of them. The line is the queued tasks that no worker holds. The scheduler's rules:

1. A submission ends exactly once, in `Dispatcher.finish`.
2. A task runs at most once. It is sent again only after it has been taken back unclaimed.
3. Tasks start by priority, then in turn by tenant (see `fairness`), then by age. None waits in
   line while a lane is free. A worker that may be about to be killed has no free lane.
4. A task handed ahead to a busy worker still counts as waiting: see `ahead`.
5. The worker's own clock decides a timeout, unless the worker cannot answer: see `timeouts`.
6. Work that stands still is moved, and no call fails for it: see `stalls`.
7. A task that is meant for one worker goes before the line, and to no other: see `pinned`.
8. A restart leaves every worker with the new settings, or every one with the old: see `restarts`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import events
from .._values.death import Death
from .._values.timing import NEVER
from . import errors
from .ahead import HandingAhead
from .clock import Clock
from .dispatcher import NOT_SHORT, Dispatcher, Pack
from .fleet import Fleet
from .groups import submissions, unfinished_members
from .records import Slot, Task
from .restarts import Restarts
from .stalls import Stalls
from .states import AHEAD, DONE, QUEUED, SIGNALLED, STOPPING, State
from .timeouts import Timeouts

_AWAITS_PROCESS = State.STARTING, State.STOPPING


class Scheduler:
    def __init__(self, fleet: Fleet, pack: Pack) -> None:
        self.fleet, self.rules, self._outbox = fleet, fleet.rules, fleet.outbox
        self._dispatcher = dispatcher = Dispatcher(fleet, pack)
        self.queue, self.estimates = dispatcher.queue, dispatcher.estimates
        self.unfinished, self.finish = dispatcher.unfinished, dispatcher.finish
        # Streams and batches that a close was called from, each with `Clock.awake` at that time.
        self.closed_inside: dict[int, float] = {}
        self._groups, self._fair = dispatcher.groups, dispatcher.fair_queue
        self._ahead = HandingAhead(dispatcher)
        self.balance = self._ahead.balance
        self._timeouts = Timeouts(self.rules, self._outbox, fleet.timing)
        self._clock = Clock(fleet.timing)
        self._stalls = Stalls(dispatcher, self._ahead, self._timeouts, self._clock)
        self.restarts, self.pinned = Restarts(fleet), dispatcher.pinned

    # Admission

    def submit(self, task: Task, now: float, already_cancelled: bool = False) -> None:
        fleet = self.fleet
        task.submitted = now
        self.unfinished[task.id] = task
        if already_cancelled:
            self.finish(task, "cancelled", None, now)
            return
        if fleet.dead:
            fleet.revive(now)
            if fleet.cannot_start:
                self._dispatcher.fail_to_start(task, now)
                return
        starts_now = fleet.free and not (task.may_hold_a_lane and fleet.temporary)
        if not (task.in_batch or starts_now or self._admit(task, now)):
            return
        if "task:queued" in self._outbox.wanted:
            self._outbox.emit(
                events.TaskQueued, task, task=task.name, task_id=task.id, labels=task.labels
            )
        if task.priority > self._ahead.lowest_priority or (
            self._fair and self._ahead.slots and self._fair.is_owed_an_earlier_turn(task)
        ):
            self._ahead.recall_all(now)
        self.queue.add(task)
        if task.grouping is None:
            self.queue.push(task)
        else:
            self._groups.add(task, task.grouping)
        if fleet.free or fleet.elastic:
            self._dispatcher.dispatch(now)

    def submit_to(self, slot: Slot, task: Task, now: float) -> None:
        """Make this the next task of one of `pinned.live_workers()`."""
        task.submitted = now
        self.unfinished[task.id] = task
        self._outbox.emit(
            events.TaskQueued, task, task=task.name, task_id=task.id, labels=task.labels
        )
        self.queue.add(task)
        self.pinned.add(slot, task)
        if slot in self._ahead.slots:
            self._ahead.recall(slot, now)
        self._dispatcher.dispatch(now)

    def hold_place(self, place: int, held: bool, now: float) -> bool:
        """Keep a batch's place in line, or give it up. Returns whether others may have started."""
        places = self._dispatcher.held_places
        if held and not self._fair:  # It would hold up other tenants.
            places.add(place)
        elif place in places:
            places.remove(place)
            self._dispatcher.dispatch(now)
            return True
        return False

    def _admit(self, task: Task, now: float) -> bool:
        rules, queue = self.rules, self.queue
        refused = None
        if queue.limited >= rules.max_queue and self.backlog() >= rules.max_queue:
            refused = queue.to_refuse(task)
            if refused is task:
                self._refuse(task, now)
                return False
        if rules.max_queue_wait < NEVER:
            wait = queue.wait_beyond_limit(
                task, self.fleet.slots, rules.concurrency, self.estimates, now
            )
            if wait is not None:
                self._dispatcher.reject(task, errors.queue_wait(rules, task, wait), wait, now)
                return False
            self._outbox.wake(queue.expiry(task))
        if refused is not None:
            if self._ahead.recall_to_line(refused, now):
                self._refuse(refused, now)
            elif refused.slot is not None:
                # Its worker has claimed it already, so its place in the queue is free.
                self._dispatcher.start(refused.slot, refused, refused.sent)
        return True

    def _refuse(self, task: Task, now: float) -> None:
        lanes = len(self.fleet.own) * self.rules.concurrency
        each = self.estimates.get(task.estimate_key, NOT_SHORT)
        error = errors.queue_full(self.rules, task, each * (self.queue.count + 1) / lanes)
        self._dispatcher.reject(task, error, None, now)

    def backlog(self) -> int:
        """Waiting tasks beyond those that coming workers will take; negative if there is room."""
        return self.queue.limited - self.fleet.coming_lanes()

    # News from workers

    def ready(self, slot: Slot, now: float) -> None:
        self.fleet.ready(slot, now)
        self._workers_changed(now)

    def answered(
        self,
        slot: Slot,
        task: Task,
        outcome: events.Outcome | None,
        value: Any,
        ended: float,
        duration: float,
        now: float,
    ) -> None:
        """The worker has ended the task. If its result is still loading, `finish` comes later."""
        if task.phase is AHEAD:
            self._dispatcher.start(slot, task, task.sent)
        if task.outcome is None:
            task.duration = duration
            if outcome != "error" or duration:
                self.estimates.observe(task.estimate_key, duration)
        if duration > task.timeout and task.phase is not STOPPING:
            self._report_timeout(slot, task, None, now)
        self._dispatcher.unassign(slot, task)
        task.started = None
        slot.has_finished_a_task = True
        if outcome is not None:
            self.finish(task, outcome, value, now)
        self._advance(slot, ended, now)
        if len(slot.tasks) < self.rules.concurrency:
            self._ahead.slots.pop(slot, None)
            self.fleet.released(slot, now)
            if self.queue.line or slot.pinned:
                self._dispatcher.dispatch(now)

    def _advance(self, slot: Slot, ended: float, now: float) -> None:
        """Follow the worker to its next task. A worker skips tasks that expired before `ended`."""
        while slot.tasks:
            task = next(iter(slot.tasks.values()))
            if task.start_by >= ended:
                if task.phase is AHEAD:
                    self._dispatcher.start(slot, task, ended if ended > task.sent else task.sent)
                return
            self._dispatcher.take_back(slot, task)
            if task.outcome is None:
                self._dispatcher.expire(task, now)

    def status(self, slot: Slot, task: Task, elapsed: float, stack: str | None, now: float) -> None:
        """The task has run for `elapsed`, or, if that is negative, is off the clock."""
        if self._timeouts.on_answer(task, elapsed, now):
            self._time_out(slot, task, stack, now)

    def progress(self, slot: Slot, task: Task, done: float, total: float | None) -> None:
        for item in unfinished_members(task):
            self.progress(slot, item, done, total)
        if task.outcome is None and not task.members:
            task.progress = done, total
            self._outbox.emit_latest(
                events.TaskProgress,
                task,
                task=task.name,
                task_id=task.id,
                labels=task.labels,
                worker=slot.index,
                done=done,
                total=total,
            )

    def dumped(self, slot: Slot, stack: str | None, now: float) -> None:
        self.fleet.dumped(slot, stack, now)
        for task in [task for task in slot.tasks.values() if task.phase is SIGNALLED]:
            self._time_out(slot, task, stack, now)

    def kill_faulty(self, slot: Slot, fault: Death, now: float) -> None:
        """Kill a worker that is alive but of no use. Its death counts as a crash."""
        self.fleet.kill_faulty(slot, fault, now)
        slot.taken_back += [task for task in slot.tasks.values() if task.phase is not AHEAD]
        self._ahead.recall(slot, now, everything=True)
        self._dispatcher.dispatch(now)

    def exited(self, slot: Slot, death: Death, now: float) -> None:
        if not slot.fault and self._timeouts.explains_death(slot, now):
            slot.ending = slot.ending or "timeout"
        if slot.ending:
            cause = errors.killed_for_another(slot.ending, death.signal)
        else:
            cause = death = slot.fault or death
        sent = list(slot.tasks.values())
        taken_back = slot.taken_back
        unstarted = {*taken_back, *(task for task in sent if task.phase is not AHEAD)}
        self._ahead.recall(slot, now, everything=True)
        running = list(slot.tasks.values())
        pid = slot.pid
        for task in running:
            if task.phase is AHEAD:
                self._dispatcher.start(slot, task, now)
            elif task.phase is SIGNALLED:
                self._report_timeout(slot, task, death.stack, now)
            self._dispatcher.unassign(slot, task)
        self.fleet.may_have_room.pop(slot, None)
        self.pinned.worker_exited(slot, now)
        self.fleet.exited(slot, death, submissions(running), now)
        for task in submissions(unstarted):
            task.workers_lost += 1
        for task in dict.fromkeys(sent + submissions(sent + taken_back)):
            keeps_losing_workers = (
                task.phase is QUEUED and task.workers_lost > self.fleet.timing.max_workers_lost
            )
            if keeps_losing_workers or (task.phase is DONE and task in sent):
                self.finish(task, "crash", errors.crashed(self.rules, task, pid, cause), now)
        self._workers_changed(now)

    def resize(self, size: int, min_size: int, now: float) -> None:
        self.fleet.resize(size, min_size, now)
        self._workers_changed(now)

    def _workers_changed(self, now: float) -> None:
        self.restarts.advance(now)
        if self.fleet.cannot_start:
            self._groups.release()
            while waiting := self.queue.peek():
                self._dispatcher.fail_to_start(waiting, now)
        self._dispatcher.dispatch(now)

    # Stopping tasks

    def withdraw(self, task: Task, now: float, error: BaseException | None = None) -> bool:
        """Cancel the task only if it has not started."""
        if waiting := self._ahead.recall_to_line(task, now):
            self.finish(task, "cancelled", error, now)
        self._dispatcher.dispatch(now)
        return waiting

    def cancel(self, task: Task, now: float, error: BaseException | None = None) -> None:
        """The caller has gone, or with `error`, has found that a running task has failed."""
        if task.outcome is None and not self.withdraw(task, now):
            self._stop(task, "error" if error else "cancelled", error, now)

    def abort(self, task: Task, now: float) -> None:
        """As `cancel`, but the caller still waits, and is given an error."""
        error = errors.aborted(self.rules, task)
        if task.outcome is None and not self.withdraw(task, now, error):
            self._stop(task, "cancelled", error, now)

    def _stop(
        self, task: Task, outcome: events.Outcome, error: BaseException | None, now: float
    ) -> None:
        slot, group = task.slot, self._groups.running.get(task)
        if slot is not None and task.phase is AHEAD:
            self._dispatcher.start(slot, task, now)
        self.finish(task, outcome, error, now)
        if slot is not None:
            self._ask_to_stop(slot, task, self.rules.kill_on_cancel, now)
        elif group is not None and not unfinished_members(group):
            self.cancel(group, now)

    def _time_out(self, slot: Slot, task: Task, stack: str | None, now: float) -> None:
        if not task.stuck_loading:
            self.estimates.observe(task.estimate_key, task.timeout)
        self._report_timeout(slot, task, stack, now)
        self._ask_to_stop(slot, task, True, now)

    def _report_timeout(self, slot: Slot, task: Task, stack: str | None, now: float) -> None:
        if not stack and task.signalled_at > -NEVER:
            # The signal can end a wait in C code, and so the task, before the dump is reported.
            stack = slot.worker.dump_so_far()
        error = errors.timed_out(self.rules, task, stack)
        named = (unfinished_members(task) or submissions([task]))[0]
        task.timed_out = True
        self._outbox.emit(
            events.WorkerTimeout,
            named,
            worker=slot.index,
            pid=slot.pid,
            task=task.name,
            task_id=named.id,
            labels=named.labels,
            timeout=error.timeout,
            node=slot.node,
            stack=stack,
        )
        self.finish(task, "timeout", error, now)

    def _ask_to_stop(self, slot: Slot, task: Task, then_kill: bool, now: float) -> None:
        self._ahead.recall(slot, now)
        if task.slot is slot:
            slot.worker.cancel(task)
            if then_kill:
                slot.stopping_tasks += 1
                self.fleet.free.pop(slot, None)
                self._timeouts.enter(task, STOPPING, self.rules.kill_timeout, now)
        self._dispatcher.dispatch(now)

    # Time

    def tick(self, now: float) -> None:
        """Act on deadlines. First pass in all that the workers have reported so far."""
        self._skip_pause(now)
        self._outbox.wake_at = NEVER
        self._groups.release(now)
        for task in self.queue.expired(now):
            if self._ahead.recall_to_line(task, now):
                self._dispatcher.expire(task, now)
        for slot in self.fleet.slots:
            if slot in self._ahead.slots and not self._ahead.is_running_a_short_task(slot, now):
                self._ahead.recall(slot, now)
            for task in [task for task in slot.tasks.values() if task.deadline <= now]:
                if task.slot is slot:
                    self._overdue(slot, task, now)
            if slot.deadline <= now:
                self.fleet.tick(slot, now)
            self._outbox.wake(min([slot.deadline, *(t.deadline for t in slot.tasks.values())]))
        self._outbox.wake(self.queue.next_expiry())
        if self._ahead.slots:
            self._outbox.wake(now + self.fleet.timing.short_task)
        self._dispatcher.dispatch(now)

    def retry_tick(self, now: float) -> None:
        """A tick has failed part of the way through."""
        self._outbox.wake_at = now + self.fleet.timing.check_interval

    def _overdue(self, slot: Slot, task: Task, now: float) -> None:
        if task.phase is STOPPING:
            task.deadline = NEVER
            self.fleet.kill(slot, "timeout" if task.timed_out else "cancelled", now)
            self._ahead.recall(slot, now, everything=True)
        elif self._timeouts.on_deadline(slot, task, now):
            self._time_out(slot, task, None, now)

    def check(self, now: float) -> None:
        """The periodic check. Call it every `Timing.check_interval` while `needs_checks`."""
        self._skip_pause(now)
        self._stalls.check(now)
        self.restarts.advance(now)
        for task in self._stalls.streams_blocking_a_close(self.closed_inside):
            self.cancel(task, now, errors.closed_by_reader(self.rules, task))
        self._dispatcher.dispatch(now)

    @property
    def needs_checks(self) -> bool:
        return bool(self.unfinished or self.fleet.temporary) or any(
            slot.tasks or slot.unresponsive_since is not None or slot.state in _AWAITS_PROCESS
            for slot in self.fleet.slots
        )

    def _skip_pause(self, now: float) -> None:
        """Put off every deadline by the time for which the pool itself was not running."""
        slots = self.fleet.slots
        waiting: list[Slot | Task] = [slot for slot in slots if slot.state in _AWAITS_PROCESS]
        waiting += [task for slot in slots for task in slot.tasks.values() if task.deadline < NEVER]
        for delayed in self._clock.advance(now, waiting):
            if isinstance(delayed, Task):
                self._timeouts.after_pause(delayed)

    # Ending

    def stream_was_read(self, task: Task) -> None:
        task.stuck_since = None

    def stop_waiting_for_items(self, now: float) -> None:
        """The pool is closing, so no more will come."""
        self._groups.release()
        self._dispatcher.dispatch(now)

    def note_closed_inside(self, inside: Iterable[int]) -> None:
        for owner in inside:
            self.closed_inside.setdefault(owner, self._clock.awake)

    def wind_down(self, now: float) -> None:
        """While closing, call after every other input: it ends the workers once work is done."""
        if not (self.unfinished or self.fleet.closed):
            self.fleet.close(now, at_once=False)

    def destroy(self, now: float) -> None:
        self.fleet.close(now, at_once=True)
        self._ahead.slots.clear()
        for task in list(self.unfinished.values()):
            error = errors.closed(self.rules.name, f"was destroyed before {task.name} finished")
            self.finish(task, "cancelled", error, now)
