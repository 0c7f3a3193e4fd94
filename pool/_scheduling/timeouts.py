"""Decides whether a started task has run past its limit.

The pool's clock only says when to ask, and the worker's answer decides. If a worker cannot answer,
it is taken to be running the task that it has claimed, and the pool's clock decides: see `clock`.
"""

from __future__ import annotations

from .._values.timing import NEVER, Timing
from .records import Outbox, Slot, Task
from .rules import Rules
from .states import AHEAD, DONE, OFF_CLOCK, PROBED, RUNNING, SIGNALLED, STOPPING, Phase


class Timeouts:
    def __init__(self, rules: Rules, outbox: Outbox, timing: Timing) -> None:
        self._rules, self._outbox, self._timing = rules, outbox, timing

    def enter(self, task: Task, phase: Phase, seconds: float, now: float) -> None:
        task.phase, task.deadline, task.deadline_set_at = phase, now + seconds, now
        self._outbox.wake(task.deadline)

    def restart(self, slot: Slot, task: Task, now: float) -> None:
        """The task is not claimed, so not started. It may start just before the next check."""
        if task.phase is RUNNING and task.timeout < NEVER:
            self.enter(task, RUNNING, self._timing.check_interval + task.timeout, now)
            slot.worker.probe(task)

    def after_pause(self, task: Task) -> None:
        """The deadline has been put off, but the worker may have been running all the while."""
        if task.phase is RUNNING and task.slot is not None:
            task.slot.worker.probe(task)

    def on_deadline(self, slot: Slot, task: Task, now: float) -> bool:
        """The task's deadline has passed. Returns whether it has timed out."""
        if task.phase is SIGNALLED:
            return True
        if task.phase is not PROBED:
            task.stuck_loading = task.phase is OFF_CLOCK
            self.enter(task, PROBED, self._timing.answer_wait, now)
            slot.worker.probe(task)
        elif task.id not in slot.worker.unclaimed():
            task.signalled_at = now
            self.enter(task, SIGNALLED, self._timing.dump_wait, now)
            slot.worker.dump()
        else:
            # Not claimed, so not started: its clock starts again.
            self.on_answer(task, 0.0, now)
        return False

    def on_answer(self, task: Task, elapsed: float, now: float) -> bool:
        """Whether it has timed out. A negative `elapsed` means that it is off the clock."""
        if task.phase in (AHEAD, STOPPING, DONE):
            return False
        asked = task.phase in (PROBED, SIGNALLED)
        if asked and (elapsed >= task.timeout or (task.stuck_loading and elapsed < 0)):
            return True
        if elapsed >= 0:
            task.stuck_loading = False
            self.enter(task, RUNNING, max(task.timeout - elapsed, self._timing.min_probe_gap), now)
        elif task.phase is not OFF_CLOCK:
            self.enter(task, OFF_CLOCK, self._rules.start_timeout, now)
        return False

    def explains_death(self, slot: Slot, now: float) -> bool:
        """The signal for a stack can be fatal, and then the task's code is not to blame."""
        return any(
            now - task.signalled_at < self._timing.signal_risk for task in slot.tasks.values()
        )
