"""Moves a pool's workers to new settings one at a time, and back if that fails or is cancelled.

A generation is a number that stands for one set of settings. Each step starts a successor beside
one worker, which goes on serving until the successor is ready. The next step waits until the old
worker is gone, so that a restart needs room for only one more worker.
"""

from __future__ import annotations

from dataclasses import dataclass

from .._values.death import Death
from .._values.timing import NEVER
from .fleet import Fleet
from .records import Slot
from .states import State

_NO_PROCESS = State.EMPTY, State.BACKOFF, State.DEAD


@dataclass(eq=False)
class Restart:
    generation: int
    is_proven: bool = False  # A worker of that generation has been ready.
    is_undoing: bool = False
    failure: Death | None = None  # Of the new worker that could not start.
    succeeded: bool = False


class Restarts:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.current: Restart | None = None
        self._step: tuple[Slot, Slot] | None = None  # A slot, and its successor.

    def begin(self, generation: int, now: float) -> Restart:
        """Only while there is no `current` one."""
        restart = self.current = Restart(generation)
        self.advance(now)
        return restart

    def cancel(self, restart: Restart, now: float) -> None:
        if restart is not self.current or restart.is_undoing:
            return
        restart.is_undoing = True
        if self._step is not None:
            successor = self._step[1]
            if successor.predecessor is None:
                self._step = None  # The way back does not wait for an old worker's tasks.
            elif not successor.dismissed:
                self._fleet.dismiss(successor, "restart", now)
        self.advance(now)

    def advance(self, now: float) -> None:
        """Call after a worker is ready or gone, after a resize, and at each periodic check."""
        fleet, restart = self._fleet, self.current
        if restart is None:
            return
        if fleet.closed:
            self.current = self._step = None
            return
        if self._step is not None:
            if self._is_under_way(*self._step):
                return
            self._end_step(restart, *self._step, now)
            self._step = None
        generation = fleet.generation if restart.is_undoing else restart.generation
        if slot := self._next_slot(restart, generation):
            self._step = slot, fleet.add_successor(slot, generation, now)
        else:
            self._finish(restart, generation, now)

    def _is_under_way(self, old: Slot, successor: Slot) -> bool:
        if successor.predecessor is not None:
            return successor.state is not State.EMPTY
        return old.state is not State.EMPTY and not _only_streams(old)

    def _end_step(self, restart: Restart, old: Slot, successor: Slot, now: float) -> None:
        if successor.predecessor is None:
            restart.is_proven = True
        elif successor.dismissed:
            return  # The slot was resized away, or the restart was cancelled.
        elif not restart.is_undoing:
            restart.is_undoing, restart.failure = True, successor.start_failure
        else:
            # The worker must not keep the new settings, so it is replaced as after a crash.
            old.generation = successor.generation
            if old.state not in _NO_PROCESS:
                self._fleet.retire(old, now, "restart")

    def _next_slot(self, restart: Restart, generation: int) -> Slot | None:
        own = self._fleet.own
        # A new worker mends a dead slot, but on the way back only running workers matter.
        skipped = _NO_PROCESS if restart.is_undoing else (State.EMPTY,)
        slots = [s for s in own if s.generation != generation and s.state not in skipped]
        if not (slots or restart.is_proven or restart.is_undoing):
            return own[0]  # No worker runs, but the new settings must still be tried.
        return max(slots, key=_busy_since, default=None)

    def _finish(self, restart: Restart, generation: int, now: float) -> None:
        fleet, self.current = self._fleet, None
        for slot in fleet.own:
            slot.generation = generation
        if not restart.is_undoing:
            restart.succeeded, fleet.generation = True, generation
            for slot in list(fleet.temporary):
                fleet.dismiss(slot, "restart", now)


def _only_streams(slot: Slot) -> bool:
    """A stream may never end, and its reader may be the one that waits for the restart."""
    return bool(slot.tasks) and all(task.is_stream for task in slot.tasks.values())


def _busy_since(slot: Slot) -> float:
    """The worker with the longest task goes last, so that it does not hold up the others."""
    return min((task.sent for task in slot.tasks.values()), default=NEVER)
