"""Samples the stacks of running tasks while the pool is being profiled."""

from __future__ import annotations

import sys
from _thread import allocate_lock
from time import monotonic, sleep

from .._in_worker import process
from .._transport import wire
from .._transport.codec import dumps
from .._values.task_names import name_in_parent
from .clock import clock
from .stacks import has_gil, stacks_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._in_worker import RunningTask
    from .channel import Channel

    # From when and until when it counts, the task's id and name, and its stack.
    Sample = tuple[float, float, int, str | None, list[tuple[str, int, str]]]

_PERIOD = 0.015
_PERIOD_WITHOUT_GIL = 0.05  # There, a sample has to hold up every thread.
# The sampler gets the GIL after the switch interval, or at the task's next system call. With the
# usual 5 ms, such calls would be charged for the Python code before them.
_SHORT_INTERVAL = 0.0005
# A thread that waits for the GIL wakes once in each interval, which slows C code on the same CPU.
# So a long wait is followed by this interval, for a multiple of that wait.
_LONG_INTERVAL = 0.003
_LONG_FOR = 10


class _SwitchInterval:
    """Shortens the interpreter's switch interval until `restore`, unless a task sets its own."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._usual = self._set = clock.usual_switch_interval = sys.getswitchinterval()
        self._is_restored = False

    def shorten(self, seconds: float) -> float:
        with self._lock:
            if not self._is_restored:
                self._change(min(seconds, self._usual))
        return self._set

    def restore(self) -> None:
        with self._lock:
            self._change(self._usual)
            self._is_restored, clock.usual_switch_interval = True, 0.0

    def _change(self, seconds: float) -> None:
        if sys.getswitchinterval() == self._set:
            sys.setswitchinterval(seconds + 1e-7)  # It is rounded down to whole microseconds.
            self._set = sys.getswitchinterval()


class Sampler:
    """One run of sampling. It has a thread of its own, which ends after `stop`."""

    def __init__(self, channel: Channel, tasks: dict[int, RunningTask]) -> None:
        self._channel, self._tasks = channel, tasks
        self._is_stopped = False
        # The request may have waited for C code to release the GIL, so these count from each
        # task's start. The pool cuts off what came before the profile.
        now = monotonic()
        ages = {task.id: max(clock.run_time(task), 0.0) for task in list(tasks.values())}
        self._first = [
            (now - ages.get(task_id, 0.0), now, task_id, name, stack)
            for _, _, task_id, name, stack in self._sample(now, now, is_late=False)
        ]
        self._began = now
        self._interval = _SwitchInterval()

    def stop(self) -> None:
        self._is_stopped = True
        self._interval.restore()

    def run(self) -> None:
        period = _PERIOD if has_gil() else _PERIOD_WITHOUT_GIL
        samples, counted, reported = self._first, self._began, 0.0
        fractions = _random_fractions()
        # One moment in each period, at random, so that a task with a rhythm cannot avoid them.
        due = counted + period * next(fractions)
        long_until = counted + period
        while not self._is_stopped:
            # The pool knows the name of a task that is still being unpickled, until it ends.
            if counted - reported >= wire.SAMPLES_EVERY or any(not s[3] for s in samples):
                self._channel.send(wire.SAMPLES, 0, dumps((counted, samples), 5), monotonic())
                samples, reported = [], counted
            now = monotonic()
            interval = self._interval.shorten(
                _LONG_INTERVAL if now < long_until else _SHORT_INTERVAL
            )
            sleep(max(due - now, 0.0))
            since, now, asked = counted, monotonic(), max(due, now)
            long_until = max(long_until, now + _LONG_FOR * (now - asked - 2 * interval))
            is_late = now - asked > interval + period
            # C code that held the GIL is charged for every moment that was missed. A moment
            # shows what runs one interval after it, so the last few belong to the next sample.
            while counted == since or due <= now - interval:
                counted += period
                due = counted + period * next(fractions)
            samples += self._sample(since, counted, is_late)

    def _sample(self, since: float, until: float, is_late: bool) -> list[Sample]:
        tasks = [(task, task.target) for task in list(self._tasks.values())]
        if not tasks:
            return []
        stacks = stacks_of([task for task, _ in tasks], skip_just_entered=is_late)
        return [
            (since, until, task.id, _name(target), stacks.get(task.id, []))
            for task, target in tasks
        ]


def _name(target: object) -> str | None:
    try:
        return None if target is None else name_in_parent(target, process.parent_main)
    except Exception:  # A callable object's `__getattr__` can raise anything.
        return None


def _random_fractions() -> Iterator[float]:
    """Not from `random`, whose import is slow and whose state belongs to the tasks."""
    state = int(monotonic() * 1e6)
    while True:
        state = (state * 1664525 + 1013904223) % 2**32
        yield state / 2**32
