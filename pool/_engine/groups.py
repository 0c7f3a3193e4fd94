"""The items of a `batched` function, and the task that a worker runs for a group of them."""

from __future__ import annotations

from typing import Any

from .._errors import PoolError, SerializationError
from .._labels import CONTEXT_KEY, Labels
from .._scheduling.records import Group, Task
from .._scripts.frozen import Frozen
from .._transport import wire
from .._transport.codec import dumps
from .._transport.separate import Unloadable
from .._values.arguments import whole
from ..events import Outcome
from .call import Call, error_info, next_id
from .core import Core
from .packing import Packing


class Grouper:
    """The scheduler's `Grouping` for one function."""

    def __init__(self, core: Core, max_size: int, max_wait: float) -> None:
        self._core, self.max_size, self.max_wait = core, max_size, max_wait

    def enlist(self, item: Call, priority: int) -> None:
        """Make a prepared call one of this function's items."""
        item.grouping, item.priority = self, whole("priority", priority)
        item.estimate_key += " (item)"
        item.packed = b""  # It is never sent by itself.

    def new_group(self, first: Call) -> Group:
        assert self._core.driver is not None
        return GroupCall(first, self._core.driver.packing)


class GroupCall(Call, Group):
    """It has the directory, trace and context of its first item, and the labels that all share."""

    members: list[Call]

    def __init__(self, first: Call, packing: Packing) -> None:
        super().__init__(
            id=next_id(),
            name=first.name,
            estimate_key=f"{first.name} (group)",
            timeout=first.timeout,
            in_batch=True,
            kind=wire.GROUP,
            fn=first.fn,
            args=([], Frozen(dumps(None), [], [])),
        )
        self.members, self._packing = [], packing

    def add(self, item: Call) -> BaseException | None:
        items, carrier = self.args
        try:
            items.append(self._packing.pack_item(item, carrier))
        except SerializationError as error:
            return error
        if not self.members:
            self.labels, self.context, self.globals = item.labels, item.context, item.globals
            self.directory, self.caller_context = item.directory, item.caller_context
        elif self.labels and item.labels != self.labels:
            self.labels = Labels(
                pair for pair in self.labels.items() if pair in item.labels.items()
            )
            self.context = {**(self.context or {}), CONTEXT_KEY: dict(self.labels)}
        if item.globals.time > self.globals.time:
            self.globals = item.globals
        self.members.append(item)
        return None

    def note_cost_of(self, item: Call, now: float) -> None:
        cpu, item.memory = self.cost_so_far(now)
        item.cpu = cpu and cpu / len(self.members)

    def split(self, outcome: Outcome, value: Any) -> list[tuple[Task, Outcome, Any]]:
        waiting = [(at, item) for at, item in enumerate(self.members) if item.outcome is None]
        ends: list[tuple[Task, Outcome, Any]] = []
        cpu = self.cpu and max(self.cpu - sum(item.cpu or 0.0 for item in self.members), 0.0)
        for at, item in waiting:
            item.cpu, item.memory = cpu and cpu / len(waiting), self.memory
            if outcome != "ok":
                item.error = self.error
                ends.append((item, outcome, _copy(value)))
            elif report := value[1].get(at):
                item.error = error_info(report)
                ends.append((item, "error", report.rebuild()))
            elif type(result := value[0][at]) is Unloadable:
                error = SerializationError.about("result", "unpickled", result.error)
                ends.append((item, "error", error))
            else:
                ends.append((item, "ok", result))
        return ends


def _copy(error: BaseException) -> BaseException:
    """Each caller gets an error of its own, which names its task and grows its own traceback."""
    if not isinstance(error, PoolError):
        return error
    # Not `copy.copy`: once Dask is imported, its copies of an exception share their attributes.
    twin = type(error).__new__(type(error))
    twin.args, twin.__cause__ = error.args, error.__cause__
    vars(twin).update(vars(error))
    if hasattr(error, "__notes__"):
        twin.__notes__ = error.__notes__.copy()
    return twin.with_traceback(error.__traceback__)
