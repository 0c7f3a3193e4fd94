"""Turns the workers' samplers on while a profile is wanted, and adds up what they send."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic

from .._pickling.stacks import Location, own_frames
from .._scheduling.records import Slot
from .._scheduling.states import AHEAD
from .._transport import wire
from .._transport.codec import loads
from .._values.profile import Profile
from .._values.timing import NEVER, Timing
from .connection import Connection

NO_ANSWER = "(no answer: in C code that holds the GIL, or stopped)"


@dataclass(eq=False)
class _Recording:
    start: float
    end: float
    stacks: dict[tuple[str, ...], float] = field(default_factory=dict)

    def add(self, stack: tuple[str, ...], since: float, until: float) -> None:
        if (seconds := min(until, self.end) - max(since, self.start)) > 0:
            self.stacks[stack] = self.stacks.get(stack, 0.0) + seconds


@dataclass
class _Sampled:
    """A worker whose sampler is on."""

    connection: Connection
    counted: float  # Its samples cover the time up to this.
    clock_offset: float = NEVER  # What to add to its clock to get this process's.


class Profiler:
    """Profiles that overlap share one sampler in each worker."""

    def __init__(self, notify: Callable[[], object], timing: Timing) -> None:
        self._notify, self._timing = notify, timing
        self._recordings: list[_Recording] = []
        self._ready: dict[Slot, Connection] = {}
        self._sampled: dict[Slot, _Sampled] = {}

    async def record(
        self, seconds: float, changed: Callable[[float], Awaitable[None]], ended: Callable[[], bool]
    ) -> Profile:
        """`changed` waits at most so long for `notify`. `ended` says that the pool has closed."""
        start = monotonic()
        recording = _Recording(start, end := start + seconds)
        self._recordings.append(recording)
        try:
            for connection in self._ready.values():
                self._turn_on(connection, start)
            while not ended() and (left := end - monotonic()) > 0:
                await changed(left)
            give_up = monotonic() + self._timing.stacks_wait
            while not ended() and self._behind(end) and (left := give_up - monotonic()) > 0:
                await changed(left)
            for worker in self._behind(end):
                self._charge_silence(worker, [recording])
            return Profile(recording.stacks, min(seconds, monotonic() - start))
        finally:
            self._recordings.remove(recording)
            while self._sampled and not self._recordings:
                connection = self._sampled.popitem()[1].connection
                if not ended():
                    connection.control(wire.SAMPLE, credit=False)

    def _turn_on(self, connection: Connection, now: float) -> None:
        if connection.slot not in self._sampled:
            self._sampled[connection.slot] = _Sampled(connection, now)
            connection.control(wire.SAMPLE, credit=True)

    def _behind(self, moment: float) -> list[_Sampled]:
        return [worker for worker in self._sampled.values() if worker.counted < moment]

    def _charge_silence(self, worker: _Sampled, recordings: list[_Recording]) -> None:
        now = monotonic()
        if now - worker.counted < self._timing.stacks_wait:
            return
        for task in worker.connection.slot.tasks.values():
            if task.phase is not AHEAD and task.started is not None:
                for recording in recordings:
                    recording.add((task.name, NO_ANSWER), max(worker.counted, task.started), now)

    def worker_ready(self, connection: Connection) -> None:
        self._ready[connection.slot] = connection
        if self._recordings:
            self._turn_on(connection, monotonic())

    def worker_exited(self, slot: Slot) -> None:
        self._ready.pop(slot, None)
        if worker := self._sampled.pop(slot, None):
            self._charge_silence(worker, self._recordings)

    def received(self, slot: Slot, sent_at: float, body: bytes) -> None:
        if (worker := self._sampled.get(slot)) is None:
            return
        # Another machine has its own clock. The quickest message shows best how far off it is.
        offset = 0.0 if slot.node is None else min(worker.clock_offset, monotonic() - sent_at)
        counted, samples = loads(body)
        for since, until, task_id, name, locations in samples:
            if task := slot.tasks.get(task_id):
                name = task.name
            if name is not None:
                stack = name, *map(_label, own_frames(locations))
                for recording in self._recordings:
                    recording.add(stack, max(since + offset, worker.counted), until + offset)
        worker.clock_offset, worker.counted = offset, max(worker.counted, counted + offset)
        if any(recording.end <= worker.counted for recording in self._recordings):
            self._notify()


def _label(location: Location) -> str:
    filename, line, function = location
    return f"{function} ({filename}:{line})"
