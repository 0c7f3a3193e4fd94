"""One task, as the worker's threads see it."""

from __future__ import annotations

from _thread import get_ident

from .._timing import NEVER
from .._transport.wire import OFF_CLOCK, STREAM_WINDOW
from .clock import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Job:
    def __init__(self, task_id: int) -> None:
        self.id = task_id
        self.thread = get_ident()
        # When the current stage (loading, running or packing) began; None while off the clock.
        self.since: float | None = clock.now()
        self.cancelled = False
        self.loading = True
        self.part = "argument"  # What is being unpickled.
        self.coroutine: Any = None
        # Called by the control thread when the job is cancelled or given credit.
        self.wake: Callable[[], object] | None = None
        self.credit: float = STREAM_WINDOW  # A stream may send while it has sent less than this.

    def elapsed(self) -> float:
        now = min(clock.now(), clock.waiting.get(self.thread, NEVER))
        since = self.since
        return OFF_CLOCK if since is None else max(now - since, 0.0)
