"""Every decision about tasks. No I/O: time is passed in, and commands go to the port.

The rules that it keeps:

1. A submission ends exactly once, in `finish`.
2. A task runs at most once. It is sent again only after the port has recalled it.
3. Tasks start by priority, then by age, and none waits in line while a lane is free. A worker
   that may be about to be killed has no free lane.
4. A task handed ahead to a busy worker still counts as waiting. It is recalled before anything
   could make that show: a cancel, a kill, a more urgent task, a free worker, or a slow task in
   front of it.
5. The worker's own clock decides a timeout, unless the worker cannot answer: see `_timeouts`.
6. Work that stands still is moved, and no call fails for it: see `_stalls`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from .. import events
from .._death import Death
from .._errors import RejectedError
from .._timing import NEVER, Timing
from . import messages
from .clock import Clock
from .fleet import Fleet
from .queue import Estimates, Queue
from .records import (
    AHEAD,
    NOWHERE,
    PAUSED,
    QUEUED,
    RUNNING,
    SIGNALLED,
    STOPPING,
    Outbox,
    Port,
    Slot,
    State,
    Task,
    Totals,
)
from .rules import Rules
from .stalls import Stalls
from .timeouts import Timeouts

# A worker is handed tasks ahead until it has this much expected work, or this many.
AHEAD_WORK = 0.003
AHEAD_TASKS = 64
# A task that runs this long was not short after all, and those behind it are recalled.
STALL = 0.006
MAX_BOUNCES = 3  # Workers that may die under a task which they have not claimed.
_AWAITS_PROCESS = State.STARTING, State.STOPPING
_LONG = 1.0  # The cost of a task that is not known to be short.


class Scheduler:
    def __init__(
        self, rules: Rules, port: Port, outbox: Outbox, totals: Totals, timing: Timing
    ) -> None:
        self.rules = rules
        self.fleet = Fleet(rules, port, outbox, totals)
        self.queue = Queue(rules.max_queue_wait)
        self.estimates = Estimates()
        self.unfinished: dict[int, Task] = {}
        # Streams and batches that a close was called from, each with `Clock.awake` at that time.
        self.closed_inside: dict[int, float] = {}
        self._port = port
        self._outbox = outbox
        self._totals = totals
        self.timeouts = Timeouts(rules, port, outbox, timing)
        self._clock = Clock(timing)
        self._stalls = Stalls(self, port, self._clock, timing)
        self._roomy: dict[Slot, None] = {}  # Busy slots that may take a task ahead.
        self._lending: dict[Slot, None] = {}  # Slots from which one may be recalled.
        self._lowest_ahead: float = NEVER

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
            if fleet.hopeless:
                self.fail_to_start(task, now)
                return
        starts_now = fleet.free and not (task.may_hold_a_lane and fleet.lent)
        if not (task.exempt or starts_now or self._admit(task, now)):
            return
        if "task:queued" in self._outbox.wanted:
            self._outbox.emit(events.TaskQueued, task=task.name, task_id=task.id)
        if task.priority > self._lowest_ahead:
            self._recall_all(now)
        self.queue.add(task)
        self.queue.push(task)
        if fleet.free or fleet.elastic:
            self._dispatch(now)

    def _admit(self, task: Task, now: float) -> bool:
        rules, queue = self.rules, self.queue
        if queue.limited >= rules.max_queue and self.backlog() >= rules.max_queue:
            lanes = rules.size * rules.concurrency
            drained = self.estimates.get(task.work, _LONG) * (queue.count + 1) / lanes
            self._reject(task, messages.queue_full(rules, task, drained), None, now)
            return False
        if rules.max_queue_wait < NEVER:
            wait = queue.hopeless_wait(
                task, self.fleet.slots, rules.concurrency, self.estimates, now
            )
            if wait is not None:
                self._reject(task, messages.queue_wait(rules, task, wait), wait, now)
                return False
            self._outbox.wake(queue.expiry(task))
        return True

    def backlog(self) -> int:
        """Waiting tasks beyond those that coming workers will take; negative if there is room."""
        return self.queue.limited - self.fleet.coming_lanes()

    def _reject(self, task: Task, error: RejectedError, wait: float | None, now: float) -> None:
        self._leave_queue(task)
        self._outbox.emit(
            events.WorkerRejected,
            task=task.name,
            task_id=task.id,
            reason=error.reason,
            queue_depth=self.queue.count,
            max_queue=None if self.rules.max_queue == NEVER else self.rules.max_queue,
            projected_wait=wait,
        )
        self.finish(task, "rejected", error, now)

    def _expire(self, task: Task, now: float) -> None:
        self._reject(task, messages.queue_wait(self.rules, task, None), None, now)

    def fail_to_start(self, task: Task, now: float) -> None:
        self.finish(task, "crash", messages.cannot_start(self.rules, self.fleet.last_failure), now)

    # Dispatch

    def _dispatch(self, now: float) -> None:
        free, lent, queue = self.fleet.free, self.fleet.lent, self.queue
        while free and (task := self._next(now)):
            if self.rules.concurrency == 1 and not lent:
                slot = free.popitem()[0]
            elif fit := [s for s in free if not task.may_hold_a_lane or lent.get(s, True)]:
                slot = min(fit, key=lambda slot: len(slot.tasks))
                if len(slot.tasks) + 1 == self.rules.concurrency or slot.budget == 1:
                    del free[slot]
            else:
                break
            queue.pop()
            self._send(slot, task, NEVER, now)
            self._start(slot, task, now)
            if lent and task.may_hold_a_lane and slot in lent:
                self.fleet.end_loan(slot, now)  # It was lent for this one.
        if queue.line and self.fleet.elastic:
            self.fleet.grow(queue.count, now)

    def _next(self, now: float) -> Task | None:
        """The task at the head of the line, packed and with its cost estimated."""
        queue = self.queue
        while task := queue.peek_unblocking() if self.fleet.lent else queue.peek():
            if now - task.submitted > self.rules.max_queue_wait and not task.exempt:
                self._expire(task, now)
            elif failure := self._port.pack(task):
                self.finish(task, *failure, now)
            else:
                task.cost = _LONG if task.bulky else self.estimates.get(task.work, _LONG)
                return task
        return None

    def _send(self, slot: Slot, task: Task, start_by: float, now: float) -> None:
        task.slot, task.sent, task.start_by = slot, now, start_by
        slot.tasks[task.id] = task
        slot.load += task.cost
        slot.budget -= 1
        self._port.send(slot, task)

    def _start(self, slot: Slot, task: Task, at: float) -> None:
        self.queue.remove(task)
        first = task.worker is None
        task.started = task.deadline_set = at
        task.wait = at - task.submitted
        task.worker, task.pid, task.node = slot.index, slot.pid, slot.node
        if task.large:
            task.phase = PAUSED
            task.deadline = at + self.rules.start_timeout
        else:
            task.phase = RUNNING
            task.deadline = at + task.timeout
        outbox = self._outbox
        if task.deadline < outbox.wake_at:
            outbox.wake_at = task.deadline
        self._roomy[slot] = None
        if first and "task:started" in outbox.wanted:
            outbox.emit(
                events.TaskStarted,
                task=task.name,
                task_id=task.id,
                worker=slot.index,
                pid=slot.pid,
                wait=task.wait,
            )

    def _unassign(self, slot: Slot, task: Task) -> None:
        del slot.tasks[task.id]
        slot.load = slot.load - task.cost if slot.tasks else 0.0
        if task.phase is STOPPING:
            slot.stopping_tasks -= 1
        task.slot, task.deadline, task.phase = None, NEVER, NOWHERE

    def _take_back(self, slot: Slot, task: Task) -> None:
        """The worker will never run the task. If its caller still waits, it is in line again."""
        started = task.phase is not AHEAD
        self._unassign(slot, task)
        slot.budget += 1
        if task.outcome is None:
            if started:
                task.started = task.still = None
                task.returns += 1
                self.queue.readmit(task)
            self.queue.push(task)
            self._outbox.wake(self.queue.expiry(task))

    # Handing ahead

    def balance(self, now: float) -> None:
        """Move waiting tasks between workers. Called once after a burst of other inputs."""
        while self.fleet.free and self._lending:
            self.recall(next(iter(self._lending)), now)
            self._dispatch(now)
        if not (self._roomy and self.queue.line and self.rules.hand_ahead):
            return
        slots = deque(slot for slot in self._roomy if self._is_brisk(slot, now))
        self._roomy.clear()
        while slots:
            slot = slots.popleft()
            if slot.load >= AHEAD_WORK or len(slot.tasks) > AHEAD_TASKS or not slot.budget:
                continue
            task = self._next(now)
            if task is None or task.cost > AHEAD_WORK or (task.may_hold_a_lane and self.fleet.lent):
                self._roomy = dict.fromkeys([slot, *slots])
                break
            self.queue.pop()
            task.phase = AHEAD
            self._send(slot, task, self.queue.expiry(task), now)
            self._lending[slot] = None
            if task.priority < self._lowest_ahead:
                self._lowest_ahead = task.priority
            slots.append(slot)
        if self._lending:
            self._outbox.wake(now + STALL)

    def _is_brisk(self, slot: Slot, now: float) -> bool:
        for task in slot.tasks.values():
            running = task.phase is RUNNING and task.outcome is None and slot.state is State.READY
            return running and slot.aside is None and now - (task.started or 0.0) < STALL
        return False

    def recall(self, slot: Slot, now: float, *, everything: bool = False) -> None:
        """Put the tasks handed ahead back in line.

        From a worker that is set aside, or lost (`everything`), all that are unclaimed go back.
        """
        self._lending.pop(slot, None)
        if not self._lending:
            self._lowest_ahead = NEVER
        for task_id in self._port.recall(slot):
            if (task := slot.tasks.get(task_id)) is None:
                continue
            started = task.phase is not AHEAD and task.outcome is None
            if started and not everything and slot.aside is None:
                task.start_by = NEVER
                self._port.send(slot, task)
            else:
                self._take_back(slot, task)
        if not everything:
            if slot.aside is not None:
                self._port.ping(slot)
            self._roomy[slot] = None
            self.fleet.released(slot, now)

    def _recall_to_line(self, task: Task, now: float) -> bool:
        """Recall the task if it was handed ahead. Returns whether it is now in line."""
        if task.phase is AHEAD and task.slot in self._lending:
            self.recall(task.slot, now)
        return task.phase is QUEUED

    def _recall_all(self, now: float) -> None:
        for slot in list(self._lending):
            self.recall(slot, now)

    # News from workers

    def ready(self, slot: Slot, now: float) -> None:
        self.fleet.ready(slot, now)
        self._dispatch(now)

    def done(
        self,
        slot: Slot,
        task: Task,
        outcome: events.Outcome | None,
        value: Any,
        ended: float,
        duration: float,
        now: float,
    ) -> None:
        """The worker is through with the task. With no outcome, call `finish` once it is known."""
        if task.phase is AHEAD:
            self._start(slot, task, task.sent)
        if task.outcome is None:
            task.duration = duration
            if outcome != "error" or duration:
                self.estimates.observe(task.work, duration)
        if duration > task.timeout and task.phase is not STOPPING:
            self._report_timeout(slot, task, None, now)
        self._unassign(slot, task)
        task.started = None
        slot.proven = True
        if outcome is not None:
            self.finish(task, outcome, value, now)
        self._advance(slot, ended, now)
        if len(slot.tasks) < self.rules.concurrency:
            self._lending.pop(slot, None)
            self.fleet.released(slot, now)
            if self.queue.line:
                self._dispatch(now)

    def _advance(self, slot: Slot, ended: float, now: float) -> None:
        """Follow the worker to its next task. It skips any whose wait was over by `ended`."""
        while slot.tasks:
            task = next(iter(slot.tasks.values()))
            if task.start_by >= ended:
                if task.phase is AHEAD:
                    self._start(slot, task, ended if ended > task.sent else task.sent)
                return
            self._take_back(slot, task)
            if task.outcome is None:
                self._expire(task, now)

    def status(self, slot: Slot, task: Task, elapsed: float, stack: str | None, now: float) -> None:
        """The task has run for `elapsed`, or, if that is negative, is off the clock."""
        if self.timeouts.on_answer(task, elapsed, now):
            self._time_out(slot, task, stack, now)

    def dumped(self, slot: Slot, stack: str | None, now: float) -> None:
        self.fleet.dumped(slot, stack, now)
        for task in [task for task in slot.tasks.values() if task.phase is SIGNALLED]:
            self._time_out(slot, task, stack, now)

    def condemn(self, slot: Slot, fault: Death, now: float) -> None:
        """The worker is alive but unfit. Its death will be a crash."""
        self.fleet.condemn(slot, fault, now)
        slot.dropped += [task for task in slot.tasks.values() if task.phase is not AHEAD]
        self.recall(slot, now, everything=True)
        self._dispatch(now)

    def exited(self, slot: Slot, death: Death, now: float) -> None:
        if not slot.fault and self.timeouts.explains_death(slot, now):
            slot.ending = slot.ending or "timeout"
        if slot.ending:
            fate = messages.killed_for_another(slot.ending, death.signal)
        else:
            fate = death = slot.fault or death
        sent = list(slot.tasks.values())
        dropped = slot.dropped
        unstarted = {*dropped, *(task for task in sent if task.phase is not AHEAD)}
        self.recall(slot, now, everything=True)
        names = tuple(task.name for task in slot.tasks.values())
        pid = slot.pid
        for task in list(slot.tasks.values()):
            if task.phase is AHEAD:
                self._start(slot, task, now)
            elif task.phase is SIGNALLED:
                self._report_timeout(slot, task, death.stack, now)
            self._unassign(slot, task)
        self._roomy.pop(slot, None)
        self.fleet.exited(slot, death, names, now)
        for task in unstarted:
            task.bounces += 1
        for task in dict.fromkeys(sent + dropped):
            keeps_losing_workers = task.phase is QUEUED and task.bounces > MAX_BOUNCES
            if keeps_losing_workers or (task.phase is NOWHERE and task in sent):
                self.finish(task, "crash", messages.crashed(self.rules, task, pid, fate), now)
        if self.fleet.hopeless:
            while waiting := self.queue.peek():
                self.fail_to_start(waiting, now)
        self._dispatch(now)

    # Stopping tasks

    def withdraw(self, task: Task, now: float) -> bool:
        """Cancel the task only if it has not started."""
        if waiting := self._recall_to_line(task, now):
            self.finish(task, "cancelled", None, now)
        self._dispatch(now)
        return waiting

    def cancel(self, task: Task, now: float, error: BaseException | None = None) -> None:
        """The caller has gone, or with `error`, has found that a running task has failed."""
        if task.outcome is not None or self.withdraw(task, now):
            return
        slot = task.slot
        if slot is not None and task.phase is AHEAD:
            self._start(slot, task, now)
        self.finish(task, "error" if error else "cancelled", error, now)
        if slot is not None:
            self._ask_to_stop(slot, task, self.rules.kill_on_cancel, now)

    def _time_out(self, slot: Slot, task: Task, stack: str | None, now: float) -> None:
        if not task.stuck_loading:
            self.estimates.observe(task.work, task.timeout)
        self._report_timeout(slot, task, stack, now)
        self._ask_to_stop(slot, task, True, now)

    def _report_timeout(self, slot: Slot, task: Task, stack: str | None, now: float) -> None:
        error = messages.timed_out(self.rules, task, stack)
        task.timed_out = True
        self._outbox.emit(
            events.WorkerTimeout,
            worker=slot.index,
            pid=slot.pid,
            task=task.name,
            task_id=task.id,
            timeout=error.timeout,
            node=slot.node,
            stack=stack,
        )
        self.finish(task, "timeout", error, now)

    def _ask_to_stop(self, slot: Slot, task: Task, then_kill: bool, now: float) -> None:
        self.recall(slot, now)
        if task.slot is slot:
            self._port.cancel(slot, task)
            if then_kill:
                slot.stopping_tasks += 1
                self.fleet.free.pop(slot, None)
                self.timeouts.enter(task, STOPPING, self.rules.kill_timeout, now)
        self._dispatch(now)

    # Time

    def tick(self, now: float) -> None:
        """Act on deadlines. All that workers have said so far must have been passed in first."""
        self._skip_pause(now)
        self._outbox.wake_at = NEVER
        for task in self.queue.expired(now):
            if self._recall_to_line(task, now):
                self._expire(task, now)
        for slot in self.fleet.slots:
            if slot in self._lending and not self._is_brisk(slot, now):
                self.recall(slot, now)
            for task in [task for task in slot.tasks.values() if task.deadline <= now]:
                if task.slot is slot:
                    self._overdue(slot, task, now)
            if slot.deadline <= now:
                self.fleet.tick(slot, now)
            self._outbox.wake(min([slot.deadline, *(t.deadline for t in slot.tasks.values())]))
        self._outbox.wake(min(self.queue.next_expiry(), now + STALL if self._lending else NEVER))
        self._dispatch(now)

    def _overdue(self, slot: Slot, task: Task, now: float) -> None:
        if task.phase is STOPPING:
            task.deadline = NEVER
            self.fleet.kill(slot, "timeout" if task.timed_out else "cancelled", now)
            self.recall(slot, now, everything=True)
        elif self.timeouts.on_deadline(slot, task, now):
            self._time_out(slot, task, None, now)

    def pulse(self, now: float) -> None:
        """Call once every `Timing.pulse` for as long as `needs_pulse`."""
        self._skip_pause(now)
        self._stalls.check(now)
        self._dispatch(now)

    @property
    def needs_pulse(self) -> bool:
        return bool(self.unfinished or self.fleet.lent) or any(
            slot.tasks or slot.aside is not None or slot.state in _AWAITS_PROCESS
            for slot in self.fleet.slots
        )

    def _skip_pause(self, now: float) -> None:
        slots = self.fleet.slots
        waiting: list[Slot | Task] = [slot for slot in slots if slot.state in _AWAITS_PROCESS]
        waiting += [task for slot in slots for task in slot.tasks.values() if task.deadline < NEVER]
        for delayed in self._clock.advance(now, waiting):
            if isinstance(delayed, Task):
                self.timeouts.after_pause(delayed)

    # Ending

    def finish(self, task: Task, outcome: events.Outcome, value: Any, now: float) -> None:
        """Release the caller, unless that has been done. The task may stay on its worker."""
        if task.outcome is not None:
            return
        task.outcome, task.value = outcome, value
        if outcome != "ok":
            self._leave_queue(task)
            if task.started is not None:
                task.duration = task.duration or now - task.started
            elif task.worker is None or task.returns:
                task.wait = now - task.submitted
            if task.error is None and value is not None:
                task.error = messages.describe(value)
        del self.unfinished[task.id]
        self._totals.outcomes[outcome] += 1
        self._outbox.items.append(task)

    def _leave_queue(self, task: Task) -> None:
        if task.phase is QUEUED or task.phase is AHEAD:
            task.phase = NOWHERE
            self.queue.remove(task)
            self.queue.compact()

    def stream_was_read(self, task: Task) -> None:
        task.still = None

    def note_closed_inside(self, inside: Iterable[int]) -> None:
        for owner in inside:
            self.closed_inside.setdefault(owner, self._clock.awake)

    def wind_down(self, now: float) -> None:
        """While closing, call after every other input: it ends the workers once work is done."""
        if not (self.unfinished or self.fleet.closed):
            self.fleet.close(now, at_once=False)

    def destroy(self, now: float) -> None:
        self.fleet.close(now, at_once=True)
        self._lending.clear()
        for task in list(self.unfinished.values()):
            error = messages.closed(self.rules.name, f"was destroyed before {task.name} finished")
            self.finish(task, "cancelled", error, now)
