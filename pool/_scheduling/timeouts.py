"""Decides whether a started task has run past its limit. No I/O: time is passed in.

    RUNNING or PAUSED -> (deadline) -> PROBED -> (no answer) -> SIGNALLED -> timed out

The pool's clock only says when to ask. The worker's answer decides, and may send the task back to
RUNNING or PAUSED. A worker that cannot answer is taken to be running a task that it has claimed,
and then the pool's clock decides, which leaves out pauses: see `_clock`.
"""

from __future__ import annotations

from .._timing import NEVER, Timing
from .fleet import DUMP_WAIT
from .records import (
    AHEAD,
    PAUSED,
    PROBED,
    RUNNING,
    SIGNALLED,
    STOPPING,
    Outbox,
    Phase,
    Port,
    Slot,
    Task,
)
from .rules import Rules

# A task whose clock stands just short of its limit is not asked more often than this.
_MIN_WAIT = 0.005
# The signal for a stack can be fatal. A death this soon after it is no fault of the task's code.
SIGNAL_RISK = 1.0


class Timeouts:
    def __init__(self, rules: Rules, port: Port, outbox: Outbox, timing: Timing) -> None:
        self._timing = timing
        self._rules = rules
        self._port = port
        self._outbox = outbox

    def enter(self, task: Task, phase: Phase, seconds: float, now: float) -> None:
        task.phase, task.deadline, task.deadline_set = phase, now + seconds, now
        self._outbox.wake(task.deadline)

    def restart(self, slot: Slot, task: Task, now: float) -> None:
        """The task is not claimed, so not started. It may start just before the next pulse."""
        if task.phase is RUNNING and task.timeout < NEVER:
            self.enter(task, RUNNING, self._timing.pulse + task.timeout, now)
            self._port.probe(slot, task)

    def after_pause(self, task: Task) -> None:
        """The deadline has been put off, but the worker may have been running all the while."""
        if task.phase is RUNNING and task.slot is not None:
            self._port.probe(task.slot, task)

    def on_deadline(self, slot: Slot, task: Task, now: float) -> bool:
        """The task's deadline has passed. Returns whether it has timed out."""
        if task.phase is SIGNALLED:
            return True
        if task.phase is not PROBED:
            task.stuck_loading = task.phase is PAUSED
            self.enter(task, PROBED, self._timing.answer_wait, now)
            self._port.probe(slot, task)
        elif task.id not in self._port.unclaimed(slot):
            task.signalled = now
            self.enter(task, SIGNALLED, DUMP_WAIT, now)
            self._port.dump(slot)
        else:
            # Not claimed, so not started: its clock starts again.
            self.on_answer(task, 0.0, now)
        return False

    def on_answer(self, task: Task, elapsed: float, now: float) -> bool:
        """It has run for `elapsed`, or is off the clock if that is negative. Returns as above."""
        if task.phase in (AHEAD, STOPPING):
            return False
        asked = task.phase in (PROBED, SIGNALLED)
        if asked and (elapsed >= task.timeout or (task.stuck_loading and elapsed < 0)):
            return True
        if elapsed >= 0:
            task.stuck_loading = False
            self.enter(task, RUNNING, max(task.timeout - elapsed, _MIN_WAIT), now)
        elif task.phase is not PAUSED:
            self.enter(task, PAUSED, self._rules.start_timeout, now)
        return False

    def explains_death(self, slot: Slot, now: float) -> bool:
        return any(now - task.signalled < SIGNAL_RISK for task in slot.tasks.values())
