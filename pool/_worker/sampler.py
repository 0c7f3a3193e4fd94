"""Samples the stacks of running tasks while the pool is being profiled."""

from __future__ import annotations

import sys
from _thread import allocate_lock
from time import monotonic, process_time, sleep

from .._in_worker import process
from .._transport import wire
from .._transport.codec import dumps
from .._values.task_names import name_in_parent
from .clock import clock
from .stacks import has_gil, stacks_of, thread_holder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Iterator
    from functools import partial
    from operator import call
    from typing import Any

    from .._in_worker import RunningTask
    from .channel import Channel

    # From when and until when it counts, the task's id and name, and its stack.
    Sample = tuple[float, float, int, str | None, list[tuple[str, int, str]]]
else:  # The public modules are slow to import.
    from _collections import deque
    from _functools import partial
    from _operator import call

_PERIOD = 0.015
_PERIOD_WITHOUT_GIL = 0.05  # There, a sample has to hold up every thread.
# The sampler gets the GIL after the switch interval, or at the task's next system call. With the
# usual 5 ms, such calls would be charged for the Python code before them.
_SHORT_INTERVAL = 0.0005
# A thread that waits for the GIL wakes once in each interval, which slows C code on the same CPU.
# So a long wait is followed by this interval, for a multiple of that wait.
_LONG_INTERVAL = 0.004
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
        self._seen: deque[Any] = deque()  # For each `_sleep`: None, all top frames, the time.
        self._period = _PERIOD if has_gil() else _PERIOD_WITHOUT_GIL
        self._fractions = _random_fractions()
        # The request may have waited for C code to release the GIL, so these count from each
        # task's start. The pool cuts off what came before the profile.
        stacks, now = self._read(None, is_late=False), monotonic()
        ages = {task.id: max(clock.run_time(task), 0.0) for task in list(tasks.values())}
        self._samples: list[Sample] = [(now - ages.get(s[0], 0.0), now, *s) for s in stacks]
        self._count_until(now)
        self._interval, self._gil_wait = _SwitchInterval(), _LONG_INTERVAL
        # After long C code the clock's thread may get the GIL first, and the task then moves on.
        clock.sleep = self._sleep

    def stop(self) -> None:
        self._is_stopped, clock.sleep = True, sleep
        self._interval.restore()

    def run(self) -> None:
        with thread_holder:
            self._sample_until_stopped()

    def _sample_until_stopped(self) -> None:
        reported, long_until = 0.0, self._counted + self._period
        while not self._is_stopped:
            counted, samples = self._counted, self._samples
            # The pool knows the name of a task that is being unpickled, until it ends.
            if is_due := counted - reported >= wire.SAMPLES_EVERY or not all(s[3] for s in samples):
                self._samples, reported = [], counted
            began, cpu = monotonic(), process_time()
            wait = _LONG_INTERVAL if began < long_until else _SHORT_INTERVAL
            self._gil_wait, asleep = self._interval.shorten(wait), max(self._due - began, 0.0)
            if is_due:
                self._channel.send(wire.SAMPLES, 0, dumps((counted, samples), 5), began)
            if (left := self._due - monotonic()) > 0:  # Even sleep(0) lets the task move on.
                self._sleep(left)
            self._sample()
            now = monotonic()
            # A wait in which this process did not run was for a CPU, and slowed nothing.
            waited = min(now - began, process_time() - cpu) - asleep
            long_until = max(long_until, now + _LONG_FOR * (waited - 2 * self._gil_wait))

    def _count_until(self, moment: float) -> None:
        self._counted = moment
        # One moment in each period, at random, so that a task with a rhythm cannot avoid them.
        self._due = moment + self._period * next(self._fractions)

    def _sleep(self, seconds: float) -> None:
        """Sleep, and note the frames on waking, with no Python code in between to lose the GIL."""
        if has_gil():
            steps: Any = partial(sleep, seconds), sys._current_frames, monotonic
            self._seen.extend(map(call, steps))
        else:
            sleep(seconds)

    def _sample(self) -> None:
        tops, at = None, None  # The first that were seen since the sample was due.
        while self._seen:
            _, frames, when = (self._seen.popleft() for _ in range(3))
            if tops is None and when >= self._due:
                tops, at = frames, when
        is_late = (at or monotonic()) - self._due > self._gil_wait + self._period
        since, stacks = self._counted, self._read(tops, is_late)
        # C code that held up the sample is charged for every moment that was missed. A moment
        # shows what runs one wait for the GIL after it, so the last belong to the next sample.
        missed_until = (at or monotonic()) - self._gil_wait
        while self._counted == since or self._due <= missed_until:
            self._count_until(self._counted + self._period)
        self._samples += [(since, self._counted, *stack) for stack in stacks]

    def _read(
        self, tops: Any, is_late: bool
    ) -> list[tuple[int, str | None, list[tuple[str, int, str]]]]:
        tasks = [(task, task.target) for task in list(self._tasks.values())]
        stacks = stacks_of([t for t, _ in tasks], is_late, tops) if tasks else {}
        return [(task.id, _name(target), stacks.get(task.id, [])) for task, target in tasks]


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
