"""A task together with what it runs and who waits for it."""

from __future__ import annotations

import itertools
from contextvars import Context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._platform.directory import working_directory
from .._scheduling import errors
from .._scheduling.records import Task
from .._transport import wire
from .._values.timing import NEVER
from ..events import ErrorInfo

if TYPE_CHECKING:
    from .._loops.loop import Waiter
    from .._pickling.exceptions import Report
    from .._transport.codec import Payload, ReceivedPayload

next_id = itertools.count(1).__next__


def error_info(report: Report) -> ErrorInfo:
    return ErrorInfo(
        report.type_name, report.message, report.stack, qualified_name=report.qualified_name
    )


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Call(Task):
    kind: int = wire.CALL
    by_name: bool = False  # Whether `fn` is a registered name.
    fn: Any = None
    args: Any = None
    context: dict[str, object] | None = None  # For its worker: its labels, and what hooks send.
    caller_context: Context | None = None  # Only if a listener or hook could use it.
    globals: Any = None  # Those of the script, as they were at submission.
    needs: Any = None  # What its worker must have of the script. Set when it is packed.
    packed: bytes | Payload | None = None
    waiter: Waiter | None = None
    cpu: float | None = 0.0
    memory: int | None = None
    cost_known_at: float = 0.0  # When those two were true. `NEVER` once they are final.
    cost_thread: tuple[int, float] = (0, 0.0)  # Its thread in a shared worker, and its clock then.
    result_size: int = 0  # In bytes, as pickled.
    error: ErrorInfo | None = None  # As the worker described it.
    delivered: bool = False
    directory: bytes | None = field(default_factory=working_directory)  # The caller's.

    def may_start(self) -> bool:
        """Asked once, before the task is packed."""
        return True

    def copy_caller_context(self) -> Context:
        """Empty if none was kept, since the current context may be that of another caller."""
        return Context() if self.caller_context is None else self.caller_context.copy()

    def note_cost(self, now: float) -> None:
        self.cpu, self.memory = self.cost_so_far(now)

    def cost_so_far(self, now: float) -> tuple[float | None, int | None]:
        if self.slot is None or self.started is None or self.cost_known_at == NEVER:
            return self.cpu, self.memory
        connection: Any = self.slot.worker
        cpu, memory = connection.costs.so_far(self, now)
        return cpu, memory

    def is_awaited(self) -> bool:
        return self.waiter is not None and not self.waiter.done()

    def add_item(self, item: ReceivedPayload, cost: float) -> None:
        raise wire.WireError("an item for a task that is no stream")

    def describe_error(self) -> ErrorInfo | None:
        if self.error or self.outcome == "ok" or self.value is None:
            return self.error
        return errors.describe(self.value)

    def deliver(self) -> None:
        """The task has ended, and its `task:finished` has been published."""
        waiter = self.waiter
        if waiter is not None and not waiter.done():
            try:
                waiter.set_result(None)
            except RuntimeError:
                return  # Its event loop has closed.
