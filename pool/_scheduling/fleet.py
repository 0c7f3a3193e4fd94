"""Starts, replaces and ends the workers of a pool's slots. `states` lists the changes.

- A slot holds one process at a time, and each process gets one `worker:crash` or `worker:exit`.
- Every state that waits for a process has a deadline.
- `own` has one slot for each index below `size`. Any other slot exists only until it is empty. It
  holds a temporary worker, a successor that is still starting, or a worker that was dismissed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from .. import events
from .._values.death import Death
from .._values.timing import NEVER, Timing
from .records import Outbox, Slot, Task, Totals, Worker
from .rules import Rules
from .states import State


class Fleet:
    def __init__(
        self,
        rules: Rules,
        timing: Timing,
        outbox: Outbox,
        totals: Totals,
        launch: Callable[[Slot], Worker],
    ) -> None:
        self.rules, self.timing, self.outbox, self.totals = rules, timing, outbox, totals
        self._launch = launch
        self.min_size = rules.min_size
        self.elastic = rules.min_size < rules.size
        self.generation = 0  # Of new slots. A restart changes it once it has succeeded.
        # Other threads read these lists, so they are replaced and never changed in place.
        self.own = [Slot(index) for index in range(rules.size)]
        self.slots = self.own
        self.counts = Counter({State.EMPTY: rules.size})
        self.free: dict[Slot, None] = {}  # Ready, with a lane open.
        self.may_have_room: dict[Slot, None] = {}  # Busy, and worth trying for a task ahead.
        self.dead: dict[Slot, None] = {}
        # Temporary workers, and whether each may take a task that `may_hold_a_lane`.
        self.temporary: dict[Slot, bool] = {}
        self.never_ready = set(self.slots[: rules.min_size])  # Among the pool's initial slots.
        self.last_failure = Death("start-failed")
        self.closed = False

    @property
    def cannot_start(self) -> bool:
        """Starts have failed, and no worker exists or is being tried."""
        return bool(self.dead) and len(self.dead) + self.counts[State.EMPTY] == len(self.slots)

    @property
    def has_a_ready_worker(self) -> bool:
        return self.counts[State.READY] > 0

    @property
    def gone(self) -> bool:
        return self.closed and self.counts[State.EMPTY] == len(self.slots)

    @property
    def target(self) -> int:
        if self.closed:
            return 0
        wanted = (slot for slot in self.slots if not (slot.dismissed or slot.predecessor))
        return sum(slot.is_in_use for slot in wanted)

    def coming_lanes(self) -> int:
        """Lanes that will open with no caller's task having to end, and with no backoff."""
        counts, each = self.counts, self.rules.concurrency
        slots = counts[State.STARTING] + counts[State.STOPPING] + counts[State.EMPTY]
        if len(self.slots) > len(self.own):
            slots -= sum(bool(s.dismissed) and s.state is not State.READY for s in self.slots)
        if each == 1:
            return slots
        at_risk = [s for s in self.slots if s.stopping_tasks and s.state is State.READY]
        return slots * each + sum(each - len(slot.tasks) for slot in at_risk)

    def start(self, now: float) -> None:
        for slot in self.own[: self.min_size]:
            # A listener of `pool:started` may have got here first, through an eager task.
            if slot.state is State.EMPTY and not self.closed:
                self._spawn(slot, now)

    def grow(self, waiting: int, now: float) -> None:
        counts = self.counts
        while counts[State.EMPTY] and not self.closed:
            coming = counts[State.STARTING] + counts[State.BACKOFF]
            if len(self.slots) > len(self.own):  # A successor may be slow, or never be ready.
                coming -= sum(s.state is State.STARTING for s in self.slots if s.predecessor)
            if waiting <= coming * self.rules.concurrency:
                return
            self._spawn(next(slot for slot in self.slots if slot.state is State.EMPTY), now)

    def resize(self, size: int, min_size: int, now: float) -> None:
        self.min_size, self.elastic = min_size, min_size < size
        surplus = [*self.own[size:], *self.temporary]
        surplus += [slot for slot in self.slots if slot.predecessor in surplus]
        added = [self._add(index, self.generation) for index in range(len(self.own), size)]
        self.own = self.own[:size] + added
        for slot in surplus:
            self.dismiss(slot, "resize", now)
        for slot in list(self.free):
            self.released(slot, now)  # Sets the idle deadline, if there now is one.
        self._fill_to_min_size(now)

    def _fill_to_min_size(self, now: float) -> None:
        missing = 0 if self.closed else self.min_size - sum(slot.is_in_use for slot in self.own)
        for slot in [slot for slot in self.own if slot.state is State.EMPTY][: max(missing, 0)]:
            self._spawn(slot, now)

    def add_temporary(self, for_any_task: bool, now: float) -> None:
        taken = {slot.index for slot in self.slots}
        slot = self._add(min(set(range(len(taken) + 1)) - taken), self.generation)
        self.temporary[slot] = for_any_task
        self._spawn(slot, now)

    def retire_temporary(self, slot: Slot, now: float) -> None:
        if slot.state in (State.BACKOFF, State.DEAD):
            self._vacate(slot, None, now)
            self._remove_if_unused(slot)
        elif not slot.retiring:
            self.retire(slot, now, "idle")

    def add_successor(self, predecessor: Slot, generation: int, now: float) -> Slot:
        """Start a worker that takes the slot's place once it is ready. It gets one try."""
        slot = self._add(predecessor.index, generation)
        slot.predecessor, slot.replaces = predecessor, "restart"
        self._spawn(slot, now)
        return slot

    def dismiss(self, slot: Slot, reason: events.ExitReason, now: float) -> None:
        """Remove a slot that is not in `own`, once its tasks have ended and its worker is gone."""
        slot.dismissed = True
        self.never_ready.discard(slot)
        if slot.state is State.READY:
            self.retire(slot, now, reason)
        elif slot.state is State.STARTING and not slot.fault:
            self._stop(slot, reason, self.rules.kill_timeout, now)
        elif slot.state in (State.BACKOFF, State.DEAD):
            self._vacate(slot, None, now)
        self._remove_if_unused(slot)

    def _add(self, index: int, generation: int) -> Slot:
        slot = Slot(index, generation)
        self.slots = [*self.slots, slot]
        self.counts[State.EMPTY] += 1
        return slot

    def _remove_if_unused(self, slot: Slot) -> None:
        if slot.state is State.EMPTY and slot not in self.own:
            self.temporary.pop(slot, None)
            self.slots = [other for other in self.slots if other is not slot]
            self.counts[State.EMPTY] -= 1

    def revive(self, now: float) -> None:
        for slot in [slot for slot in self.dead if now - slot.since >= self.timing.revive_every]:
            self._spawn(slot, now)

    def spawned(self, slot: Slot, pid: int, node: str | None) -> None:
        slot.pid, slot.node = pid, node

    def ready(self, slot: Slot, now: float) -> None:
        if slot.state is not State.STARTING or slot.fault:
            return
        emit = self.outbox.emit
        emit(events.WorkerReady, worker=slot.index, pid=slot.pid, startup=now - slot.since)
        if slot.replaces:
            self.totals.restarts += 1
            emit(events.WorkerRespawned, worker=slot.index, pid=slot.pid, reason=slot.replaces)
        self._enter(slot, State.READY, now)
        slot.starts_lost = 0
        self.never_ready.discard(slot)
        if (predecessor := slot.predecessor) is not None:
            slot.predecessor = None
            self.own = [slot if other is predecessor else other for other in self.own]
            self.dismiss(predecessor, "restart", now)
        self.released(slot, now)

    def released(self, slot: Slot, now: float) -> None:
        """The slot has fewer tasks: open a lane, or end its worker if that is due."""
        if slot.state is not State.READY:
            return
        if slot.tasks:
            is_staying = slot.tasks_left and not (slot.retiring or slot.stopping_tasks)
            if (
                is_staying
                and slot.unresponsive_since is None
                and len(slot.tasks) < self.rules.concurrency
            ):
                self.free[slot] = None
        elif self.closed or not slot.tasks_left:
            self._stop(slot, "close" if self.closed else "max-tasks", self.timing.exit_grace, now)
        elif slot.retiring:
            if not slot.pinned:
                self._stop(slot, slot.retiring, self.timing.exit_grace, now)
        elif slot.unresponsive_since is None:
            self.free[slot] = None
            if self.elastic:
                self._set_deadline(slot, self.rules.idle_timeout, now)

    def retire(self, slot: Slot, now: float, reason: events.ExitReason = "moved") -> None:
        """Give the worker no more tasks from the line, and end it once its own have ended."""
        slot.retiring = slot.retiring or reason
        self.free.pop(slot, None)
        self.released(slot, now)

    def kill(self, slot: Slot, reason: events.ExitReason | None, now: float) -> None:
        """With no reason, the death is a crash."""
        if reason and not slot.ending and not slot.fault:
            slot.ending = reason
        if not slot.killed:
            slot.killed = True
            if slot.state is State.READY or slot.ending:
                self._enter(slot, State.STOPPING, now)
            self._set_deadline(slot, self.timing.kill_grace, now)
            slot.worker.kill()

    def kill_faulty(self, slot: Slot, fault: Death, now: float) -> None:
        if not slot.ending:
            slot.fault = slot.fault or fault
        self.kill(slot, None, now)

    def dumped(self, slot: Slot, stack: str | None, now: float) -> None:
        if slot.state is State.STARTING and slot.fault:
            slot.fault = replace(slot.fault, stack=stack)
            self.kill(slot, None, now)

    def exited(self, slot: Slot, death: Death, tasks: list[Task], now: float) -> None:
        if reason := slot.ending:
            self.outbox.emit(events.WorkerExit, worker=slot.index, pid=slot.pid, reason=reason)
            self._vacate(slot, None if reason == "idle" else reason, now)
            if not slot.replaces:
                self._fill_to_min_size(now)  # It may have been raised since the worker was stopped.
            elif self._wants_a_worker(slot):
                self._spawn(slot, now)
        else:
            self._crashed(slot, death, tasks, now)
        self._remove_if_unused(slot)

    def _wants_a_worker(self, slot: Slot) -> bool:
        return not (self.closed or slot.dismissed or slot.predecessor)

    def _crashed(self, slot: Slot, death: Death, tasks: list[Task], now: float) -> None:
        starting, pid = slot.state is State.STARTING, slot.pid
        if not starting and (
            tasks or slot.has_finished_a_task or now - slot.since >= self.timing.stable_after
        ):
            slot.crashes = 0
        slot.crashes += 1
        # Only a few in a row, since it may be the start itself that kills the template.
        excused = starting and death.blameless and slot.starts_lost < self.timing.max_workers_lost
        slot.starts_lost += excused
        is_dead = False
        if starting:
            # No retry can make a fresh worker smaller.
            too_large = death.cause == "memory-limit"
            is_spent = slot.crashes > self.rules.max_restarts and not excused
            is_dead = too_large or death.final or is_spent
            slot.start_failure = death = (
                death if too_large else replace(death, cause="start-failed")
            )
            if not slot.predecessor:
                self.last_failure = death
        respawn = not is_dead and self._wants_a_worker(slot)
        delay = (0.0 if tasks or excused else self.rules.backoff(slot.crashes)) if respawn else None
        self.outbox.emit(
            events.WorkerCrash,
            tasks[0] if tasks else None,
            worker=slot.index,
            pid=pid,
            cause=death.cause,
            exit_code=death.exit_code,
            signal=death.signal,
            stack=death.stack or (death.detail if starting else None),
            tasks=tuple(task.name for task in tasks),
            task_ids=tuple(task.id for task in tasks),
            labels=tuple(task.labels for task in tasks),
            consecutive=slot.crashes,
            will_respawn=respawn,
            delay=delay,
            node=slot.node,
        )
        if tasks:
            slot.crashes = 0  # The task is to blame, not the slot.
        elif excused:
            slot.crashes -= 1
        self._vacate(slot, "crash", now)
        if delay:
            self._enter(slot, State.BACKOFF, now)
            self._set_deadline(slot, delay, now)
        elif respawn:
            self._spawn(slot, now)
        elif self._wants_a_worker(slot):
            slot.crashes = max(slot.crashes, self.rules.max_restarts)
            self._enter(slot, State.DEAD, now)
            self.outbox.emit(events.WorkerDead, worker=slot.index, stack=death.stack)

    def tick(self, slot: Slot, now: float) -> None:
        """The slot's deadline has passed."""
        slot.deadline = NEVER
        if slot.killed:
            slot.worker.give_up()
        elif slot.state is State.BACKOFF:
            self._spawn(slot, now)
        elif slot.state is State.READY:
            if not slot.tasks and (slot in self.temporary or self._count_living() > self.min_size):
                self._stop(slot, "idle", self.timing.exit_grace, now)
        elif slot.state is State.STARTING and not slot.fault:
            detail = f"it was not ready within start_timeout={self.rules.start_timeout:g} s"
            slot.fault = Death("start-failed", detail=detail)
            self._set_deadline(slot, self.timing.dump_wait, now)
            slot.worker.dump()
        else:
            self.kill(slot, None, now)

    def close(self, now: float, *, at_once: bool) -> None:
        """End every worker. Unless `at_once`, one that still has a task ends after it."""
        self.closed = True
        for slot in self.slots:
            if slot.state in (State.BACKOFF, State.DEAD):
                self._vacate(slot, None, now)
                self._remove_if_unused(slot)
            elif at_once and slot.state is not State.EMPTY:
                self.kill(slot, "close", now)
            elif slot.state is State.STARTING and not slot.fault:
                self._stop(slot, "close", self.rules.kill_timeout, now)
            else:
                self.released(slot, now)

    def _count_living(self) -> int:
        return sum(slot.is_in_use and slot.state is not State.DEAD for slot in self.own)

    def _spawn(self, slot: Slot, now: float) -> None:
        slot.tasks_left = self.rules.max_tasks_per_worker
        self._enter(slot, State.STARTING, now)
        self._set_deadline(slot, self.rules.start_timeout, now)
        slot.worker = self._launch(slot)

    def _stop(self, slot: Slot, reason: events.ExitReason, grace: float, now: float) -> None:
        slot.ending = reason
        self._enter(slot, State.STOPPING, now)
        self._set_deadline(slot, grace, now)
        slot.worker.stop()

    def _vacate(self, slot: Slot, replaces: str | None, now: float) -> None:
        if slot.has_finished_a_task and slot.ending:
            slot.crashes = 0
        slot.replaces = replaces
        slot.forget_worker()
        self._enter(slot, State.EMPTY, now)

    def _enter(self, slot: Slot, state: State, now: float) -> None:
        self.counts[slot.state] -= 1
        self.counts[state] += 1
        slot.state, slot.since, slot.deadline = state, now, NEVER
        self.free.pop(slot, None)
        self.dead.pop(slot, None)
        if state is State.DEAD:
            self.dead[slot] = None

    def _set_deadline(self, slot: Slot, seconds: float, now: float) -> None:
        slot.deadline, slot.deadline_set_at = now + seconds, now
        self.outbox.wake(slot.deadline)
