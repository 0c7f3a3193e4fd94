"""Breaks the deadlocks that a stream's reader can lead a pool into.

A stream that is ahead of its reader pauses, and keeps its lane. If every lane is held that way,
and each of those readers is waiting for a task in line, nothing can ever move. Nor can a reader
that waits for the pool to close, which waits for its stream.

A reader may also wait through async tasks that it has started, as with `gather`. That cannot be
seen, so it is assumed once such a task has waited, and the stream stood still, for `PATIENCE`.
So is a close always, since another task may yet read on.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from . import _verdicts
from ._records import QUEUED, State

if TYPE_CHECKING:
    from ._call import Call
    from ._loop import Loop
    from ._scheduler import Scheduler
    from ._stream import Stream

PATIENCE = 5.0

# The ids of the streams in whose blocks this async task is, or was started.
_within: ContextVar[frozenset[int]] = ContextVar("glasspool_streams", default=frozenset())


class _Wait(NamedTuple):
    caller: int | None  # An id: the async task would keep its failed call alive.
    within: frozenset[int]
    since: float


class Readers:
    def __init__(self, loop: Loop) -> None:
        self.of: dict[Stream, int] = {}  # Id of the async task that last read, or entered, it.
        self._loop = loop
        self._calls: weakref.WeakKeyDictionary[Call, _Wait] = weakref.WeakKeyDictionary()
        self._closes: list[_Wait] = []

    def enter(self, stream: Stream) -> None:
        self.read(stream)
        _within.set(_within.get() | {stream.id})

    def read(self, stream: Stream) -> None:
        self.of[stream] = id(self._loop.current_task())

    def leave(self, stream: Stream) -> None:
        self.of.pop(stream, None)
        _within.set(_within.get() - {stream.id})

    def note(self, call: Call) -> None:
        if _within.get():
            self._calls[call] = _Wait(id(self._loop.current_task()), _within.get(), monotonic())

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        self._closes.append(wait := _Wait(None, _within.get(), monotonic()))
        try:
            yield
        finally:
            self._closes.remove(wait)

    def _holds_up(self, wait: _Wait, stream: Stream, now: float) -> bool:
        still = now - max(wait.since, stream.moved_at)
        return wait.caller == self.of[stream] or (stream.id in wait.within and still > PATIENCE)

    def break_deadlocks(self, scheduler: Scheduler, now: float) -> None:
        rules = scheduler.rules
        paused = {stream.id: stream for stream in self.of if stream.is_paused()}
        for stream in paused.values():
            if any(self._holds_up(wait, stream, now) for wait in self._closes):
                how = f"was closed by the reader of {stream.name}, before the stream had ended"
                scheduler.cancel(stream, now, _verdicts.closed(rules.name, how))
        for call in self._stuck(scheduler, paused, now):
            scheduler.finish(call, "error", _verdicts.deadlocked(rules, call), now)

    def _stuck(self, scheduler: Scheduler, paused: dict[int, Stream], now: float) -> list[Call]:
        """One reader's tasks in line, if nothing can move until they fail."""
        stuck: list[Call] = []
        if scheduler.fleet.free:
            return []
        for slot in scheduler.fleet.slots:
            if slot.state is not State.DEAD and not (slot.state is State.READY and slot.tasks):
                return []
            for task_id in slot.tasks:
                if (stream := paused.get(task_id)) is None:
                    return []
                # Every reader must be stuck, and failing the last one's tasks is enough.
                stuck = [
                    call
                    for call, wait in self._calls.items()
                    if call.phase is QUEUED
                    and call.is_awaited()
                    and self._holds_up(wait, stream, now)
                ]
                if not stuck:
                    return []
        return stuck
