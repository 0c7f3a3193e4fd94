"""The part of `Core` that a `Driver` uses. It is apart so that the two do not import each other."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context

from .._labels import CONTEXT_KEY, current_labels
from .._scheduling.records import Totals
from .._values.timing import Timing
from .bus import Bus
from .call import Call, next_id
from .config import Config
from .hooks import Hooks
from .packing import Caller


class CoreBase:
    def __init__(self, config: Config) -> None:
        self.config = config  # A restart or a resize replaces it.
        self.name = config.rules.name
        self.bus = Bus(self.name)
        self.totals = Totals()
        self.timing = Timing()
        self.hooks: Hooks | None = None
        self.caller: Caller | None = None  # Set if another thread opens the pool for it.

    @property
    def size(self) -> int:
        return self.config.rules.size

    def identify(self, call: Call) -> None:
        """Give the call its id, and note its caller's labels and context."""
        call.id = next_id()
        if self.bus.needs_context:
            call.caller_context = copy_context()
        if self.hooks is not None:
            try:
                call.context = self.hooks.submitted(call.name, call.id)
            except Exception:
                self.bus.hook_failed()
        if labels := current_labels.get():
            call.labels = labels
            call.context = {**(call.context or {}), CONTEXT_KEY: dict(labels)}

    def call_hooks(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception:
            self.bus.hook_failed()
