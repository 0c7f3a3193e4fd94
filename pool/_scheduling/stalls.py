"""What the pool does when work stands still.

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

from collections.abc import Iterator

from .._values.timing import NEVER
from . import errors
from .ahead import HandingAhead
from .clock import Clock
from .dispatcher import Dispatcher
from .records import Slot, Task
from .states import AHEAD, State
from .timeouts import Timeouts


class Stalls:
    def __init__(
        self, dispatcher: Dispatcher, ahead: HandingAhead, timeouts: Timeouts, clock: Clock
    ) -> None:
        self._dispatcher, self._fleet, self._queue = dispatcher, dispatcher.fleet, dispatcher.queue
        self._rules, self._timing = self._fleet.rules, self._fleet.timing
        self._ahead, self._timeouts, self._clock = ahead, timeouts, clock

    def check(self, now: float) -> None:
        for slot in self._fleet.slots:
            if slot.state is State.READY:
                self._check_worker(slot, now)
        self._retire_unneeded(now)
        if self._is_held() and (task := self._queue.peek_unblocking()):
            self._add_worker(task, now)

    def _since(self, moment: float | None) -> float:
        return 0.0 if moment is None else self._clock.awake - moment

    # Workers that do not respond

    def _check_worker(self, slot: Slot, now: float) -> None:
        stalled = slot.worker.output_has_stalled()
        unclaimed = (
            {*slot.worker.unclaimed()} if slot.tasks or slot.unresponsive_since is not None else ()
        )
        waiting = [t for t in slot.tasks.values() if t.id in unclaimed and t.phase is not AHEAD]
        for task in slot.tasks.values():
            if not (task.id in unclaimed or task.is_paused()):
                task.stuck_since = None
            elif task.stuck_since is None and task.phase is not AHEAD:
                task.stuck_since = self._clock.awake
        for task in waiting:
            self._timeouts.restart(slot, task, now)
        if slot.unresponsive_since is None:
            if stalled or any(self._has_waited_enough(task, now) for task in waiting):
                slot.unresponsive_since, slot.taken_back = self._clock.awake, waiting
                self._fleet.free.pop(slot, None)
                self._ahead.recall(slot, now)
        elif not (stalled or unclaimed):
            slot.unresponsive_since, slot.taken_back = None, []
            self._fleet.released(slot, now)
        elif not stalled and slot.tasks and not slot.worker.is_stopped():
            slot.unresponsive_since = (
                self._clock.awake
            )  # A task that it has claimed may be holding the GIL.
        elif self._since(slot.unresponsive_since) >= self._rules.start_timeout:
            self._fleet.kill_faulty(slot, errors.unresponsive(self._rules, stalled), now)

    def _has_waited_enough(self, task: Task, now: float) -> bool:
        # Longer each time, or a task would never start on workers that are always slow to claim.
        times = 1 if self._queue.expiry(task) < now else 2**task.times_taken_back
        return self._since(task.stuck_since) >= self._timing.claim_wait * times

    # Streams that are not read

    def streams_blocking_a_close(self, closed_inside: dict[int, float]) -> Iterator[Task]:
        """A stream's reader may itself be waiting for the close, which waits for the stream."""
        for owner, closed_at in closed_inside.items():
            if (task := self._dispatcher.unfinished.get(owner)) and task.is_paused():
                unread_for = min(self._since(closed_at), self._since(task.stuck_since))
                if unread_for >= self._rules.start_timeout:
                    yield task

    # Temporary workers

    def _held_for(self, slot: Slot) -> float:
        """How long the slot has been of no use to tasks in line, in multiples of the wait."""
        fleet, timing = self._fleet, self._timing
        if slot.dismissed:
            return NEVER
        if slot.state is State.DEAD or (slot in fleet.free and slot in fleet.temporary):
            return NEVER  # A temporary worker is only free if it may not take the task.
        if slot.state is not State.READY or slot in fleet.free:
            return 0.0
        paused = (self._since(t.stuck_since) if t.is_paused() else 0.0 for t in slot.tasks.values())
        return max(
            min(paused, default=0.0) / timing.held_by_streams,
            self._since(slot.unresponsive_since) / timing.held_by_unresponsive,
        )

    def _is_held(self, multiple: float = 1.0) -> bool:
        return all(self._held_for(slot) >= multiple for slot in self._fleet.slots)

    def _add_worker(self, task: Task, now: float) -> None:
        fleet = self._fleet
        if any(slot.state is State.DEAD for slot in fleet.temporary):
            # The lanes may yet open, so a call fails only once nothing has moved for the limit.
            if self._is_held(self._rules.start_timeout / self._timing.held_by_streams):
                self._dispatcher.fail_to_start(task, now)
        # A stream that no reader is known to need may only hold one more lane. Each such worker
        # takes twice the wait, so that many slow readers cannot start a worker each.
        elif not task.may_hold_a_lane or self._is_held(2.0 ** len(fleet.temporary)):
            fleet.add_temporary(task.may_hold_a_lane, now)

    def _retire_unneeded(self, now: float) -> None:
        """A temporary worker ends once one of the pool's own does something other than stream."""
        fleet = self._fleet
        if fleet.temporary and any(self._is_open(slot) for slot in fleet.own):
            for slot in list(fleet.temporary):
                fleet.retire_temporary(slot, now)

    def _is_open(self, slot: Slot) -> bool:
        if slot.state is not State.READY or slot.unresponsive_since is not None:
            return False
        return slot in self._fleet.free or not all(task.is_stream for task in slot.tasks.values())
