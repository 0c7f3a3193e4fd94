"""What the pool does when work stands still. No I/O: time is passed in.

The pool cannot tell a worker that is stuck from one that is slow, so both get the same treatment,
which costs no call:

1. A worker does not respond if it leaves a task unclaimed, or its output stops half-way or ends.
2. It is set aside: its unstarted tasks go back in line, and it gets no more until it responds.
3. It is killed only after `start_timeout`, and not if a running task may be holding its GIL.

A stream that is ahead of its reader pauses and keeps its lane, and that reader may be waiting for
a task in line. So while paused streams and workers set aside hold every lane, the pool starts a
temporary worker.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._timing import NEVER, Timing
from . import messages
from .clock import Clock
from .records import AHEAD, Port, Slot, State, Task

if TYPE_CHECKING:
    from .scheduler import Scheduler


class Stalls:
    def __init__(self, scheduler: Scheduler, port: Port, clock: Clock, timing: Timing) -> None:
        self._scheduler = scheduler
        self._fleet, self._queue, self._rules = scheduler.fleet, scheduler.queue, scheduler.rules
        self._port = port
        self._clock = clock
        self._timing = timing

    def check(self, now: float) -> None:
        for slot in self._fleet.slots:
            if slot.state is State.READY:
                self._check_worker(slot, now)
                self._check_streams(slot, now)
        self._end_loans(now)
        if self._is_held() and (task := self._queue.peek_unblocking()):
            self._lend(task, now)

    def _since(self, moment: float | None) -> float:
        return 0.0 if moment is None else self._clock.awake - moment

    # Workers that do not respond

    def _check_worker(self, slot: Slot, now: float) -> None:
        stalled = self._port.stalled(slot)
        unclaimed = {*self._port.unclaimed(slot)} if slot.tasks or slot.aside is not None else ()
        waiting = [t for t in slot.tasks.values() if t.id in unclaimed and t.phase is not AHEAD]
        for task in slot.tasks.values():
            if not (task.id in unclaimed or task.is_paused()):
                task.still = None
            elif task.still is None and task.phase is not AHEAD:
                task.still = self._clock.awake
        for task in waiting:
            self._scheduler.timeouts.restart(slot, task, now)
        if slot.aside is None:
            if stalled or any(self._has_waited_enough(task, now) for task in waiting):
                slot.aside, slot.dropped = self._clock.awake, waiting
                self._fleet.free.pop(slot, None)
                self._scheduler.recall(slot, now)
        elif not (stalled or unclaimed):
            slot.aside, slot.dropped = None, []
            self._fleet.released(slot, now)
        elif not stalled and slot.tasks and not self._port.is_stopped(slot):
            slot.aside = self._clock.awake  # A task that it has claimed may be holding the GIL.
        elif self._since(slot.aside) >= self._rules.start_timeout:
            self._fleet.condemn(slot, messages.unresponsive(self._rules, stalled), now)

    def _has_waited_enough(self, task: Task, now: float) -> bool:
        # Longer each time, or a task would never start on workers that are always slow to claim.
        times = 1 if self._queue.expiry(task) < now else 2**task.returns
        return self._since(task.still) >= self._timing.claim_wait * times

    # Streams that are not read

    def _check_streams(self, slot: Slot, now: float) -> None:
        """A stream's reader may itself be waiting for the close, which waits for the stream."""
        scheduler = self._scheduler
        for owner, closed in scheduler.closed_inside.items():
            if task := slot.tasks.get(owner):
                still = min(self._since(closed), self._since(task.still))
                if task.is_paused() and still >= self._rules.start_timeout:
                    scheduler.cancel(task, now, messages.closed_by_reader(self._rules, task))

    # Temporary workers

    def _held_for(self, slot: Slot) -> float:
        """How long the slot has been of no use to tasks in line, in multiples of the wait."""
        fleet, timing = self._fleet, self._timing
        if slot.state is State.DEAD or (slot in fleet.free and slot in fleet.lent):
            return NEVER  # One that is free has been passed over: see `Fleet.lent`.
        if slot.state is not State.READY or slot in fleet.free:
            return 0.0
        paused = (self._since(t.still) if t.is_paused() else 0.0 for t in slot.tasks.values())
        return max(
            min(paused, default=0.0) / timing.lend_for_streams,
            self._since(slot.aside) / timing.lend_for_silence,
        )

    def _is_held(self, multiple: float = 1.0) -> bool:
        return all(self._held_for(slot) >= multiple for slot in self._fleet.slots)

    def _lend(self, task: Task, now: float) -> None:
        fleet = self._fleet
        if any(slot.state is State.DEAD for slot in fleet.lent):
            # The lanes may yet open, so a call fails only once nothing has moved for the limit.
            if self._is_held(self._rules.start_timeout / self._timing.lend_for_streams):
                self._scheduler.fail_to_start(task, now)
        # A stream that no reader is known to need may only hold one more lane. Each such worker
        # takes twice the wait, so that many slow readers cannot start a worker each.
        elif not task.may_hold_a_lane or self._is_held(2.0 ** len(fleet.lent)):
            fleet.lend(task.may_hold_a_lane, now)

    def _end_loans(self, now: float) -> None:
        """A temporary worker ends once one of the pool's own does something other than stream."""
        fleet = self._fleet
        if fleet.lent and any(self._is_open(slot) for slot in fleet.slots[: self._rules.size]):
            for slot in list(fleet.lent):
                fleet.end_loan(slot, now)

    def _is_open(self, slot: Slot) -> bool:
        if slot.state is not State.READY or slot.aside is not None:
            return False
        return slot in self._fleet.free or not all(task.is_stream for task in slot.tasks.values())
