"""Finds the one deadlock that a pool can be led into.

A stream that is ahead of its reader pauses, and keeps its lane. If every lane is held that way,
and each of those readers is itself waiting for a task in line, nothing can ever move.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from ._records import QUEUED, State

if TYPE_CHECKING:
    from ._call import Call
    from ._scheduler import Scheduler
    from ._stream import Stream


class Readers:
    def __init__(self) -> None:
        self.of: dict[Stream, object] = {}  # The async task that entered each open stream.
        self._submitted: dict[object, weakref.WeakSet[Call]] = {}

    def enter(self, stream: Stream, reader: object) -> None:
        self.of[stream] = reader
        self._submitted.setdefault(reader, weakref.WeakSet())

    def leave(self, stream: Stream) -> None:
        if (reader := self.of.pop(stream, None)) not in self.of.values():
            self._submitted.pop(reader, None)

    def note(self, call: Call, caller: object) -> None:
        if (calls := self._submitted.get(caller)) is not None:
            calls.add(call)

    def deadlocked(self, scheduler: Scheduler) -> Call | None:
        """A task whose failure would let things move again."""
        fleet, victim = scheduler.fleet, None
        paused = {stream.id: reader for stream, reader in self.of.items() if stream.is_paused()}
        if fleet.free:
            return None
        for slot in fleet.slots:
            if slot.state is not State.DEAD and not (slot.state is State.READY and slot.tasks):
                return None
            for task_id in slot.tasks:
                calls = self._submitted[paused[task_id]] if task_id in paused else ()
                victim = next((c for c in calls if c.phase is QUEUED and c.is_awaited()), None)
                if victim is None:
                    return None
        return victim
