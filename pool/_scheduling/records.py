"""What the scheduler keeps about tasks and slots, and how it reaches the world."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, cast

from .._labels import NO_LABELS
from .._values.death import Death
from .._values.timing import NEVER
from ..events import Event, ExitReason, Outcome
from .states import NEW, Phase, State


class Size(enum.Enum):
    """Of a task's packed arguments."""

    SMALL = enum.auto()
    MEDIUM = enum.auto()  # Only a few such are handed ahead.
    BULKY = enum.auto()  # Too big to hand ahead, or sending it may move a `SharedBuffer`.
    LARGE = enum.auto()  # Copying it also takes a noticeable time.


SMALL, MEDIUM, BULKY, LARGE = Size


@dataclass(slots=True, eq=False, repr=False)
class Request:
    """What a caller asks for. The scheduler only reads it."""

    id: int = 0
    name: str = ""
    estimate_key: str = ""  # Tasks with the same key are expected to take the same time.
    timeout: float = NEVER
    priority: int = 0
    labels: Mapping[str, str] = NO_LABELS
    in_batch: bool = False  # Part of a map or broadcast, so the queue's limits do not apply.
    place: int = 0  # If set, it stands in line as if this were its id.
    is_stream: bool = False
    may_hold_a_lane: bool = False  # A stream that was not opened inside another stream's block.
    grouping: Grouping | None = None  # Set for an item of a `batched` function.


@dataclass(slots=True, eq=False, repr=False)
class Task(Request):
    """A request and its progress, which only this package changes."""

    phase: Phase = NEW
    slot: Slot | None = None
    packed_size: Size = SMALL
    expected_time: float = 0.0
    submitted: float = 0.0
    sent: float = 0.0
    started: float | None = None
    start_by: float = NEVER  # The deadline on its ticket.
    deadline: float = NEVER
    deadline_set_at: float = 0.0
    turn: int = 0  # With `fair_by`, the turn on which it last left the line.
    progress: tuple[float, float | None] | None = None  # The `done` and `total` last reported.

    # Only for a task that is overdue, or whose worker is in trouble.
    times_taken_back: int = 0  # After it was counted as started.
    workers_lost: int = 0  # Workers that died before they could claim it.
    stuck_since: float | None = None  # By `Clock.awake`: it is unclaimed, or a paused stream.
    stuck_loading: bool = False  # Its deadline passed while it was off the clock.
    signalled_at: float = -NEVER
    timed_out: bool = False

    # How it ended.
    outcome: Outcome | None = None  # Set once, when the caller is released.
    value: Any = None  # The result, or the exception to raise. The caller may reset it to None.
    worker: int | None = None
    pid: int | None = None
    node: str | None = None
    group_size: int = 0  # For an item that has started.
    wait: float = 0.0
    duration: float = 0.0

    # Of a `Group`, the items that it runs. It is no field, so that other tasks pay nothing for it.
    if TYPE_CHECKING:
        members: Sequence[Task] = ()
    else:
        members = ()

    def __lt__(self, other: Task) -> bool:
        """Orders the tasks that share a place in line."""
        return self.id < other.id

    def note_cost(self, now: float) -> None:
        """It is about to end in failure, perhaps before its worker has said what it cost."""

    def is_paused(self) -> bool:
        """Whether it is a stream that can send no more until its reader reads on."""
        return False


class Group(Task):
    """The task that a worker runs for several items of a `batched` function. It has no caller."""

    __slots__ = ()

    def add(self, item: Any) -> BaseException | None:
        """Make the item one of the `members`, or return why it cannot be sent."""
        raise NotImplementedError

    def note_cost_of(self, item: Any, now: float) -> None:
        """The item is about to end before the group does."""

    def split(self, outcome: Outcome, value: Any) -> list[tuple[Task, Outcome, Any]]:
        """How each unfinished member ends, given how the group has."""
        raise NotImplementedError


class Grouping(Protocol):
    """Stands for one `batched` function."""

    max_size: int
    max_wait: float

    def new_group(self, first: Any) -> Group:
        """One with no members yet."""


class Slot:
    """A place for one worker at a time."""

    def __init__(self, index: int, generation: int = 0) -> None:
        self.index = index
        self.generation = generation  # The settings that its next worker starts with.
        self.predecessor: Slot | None = None  # Whose place it takes once its worker is ready.
        self.dismissed = False  # It gets no other worker.
        self.start_failure: Death | None = None  # The latest.
        self.pinned: list[Task] = []  # Tasks that only its present worker may run.
        self.state = State.EMPTY
        self.since = 0.0  # When it entered its state.
        self.deadline = NEVER
        self.deadline_set_at = 0.0
        self.crashes = 0  # In a row.
        self.starts_lost = 0  # In a row, through no fault of the worker.
        self.replaces: str | None = None  # Why its previous worker ended.
        self.node: str | None = None  # Where its latest worker ran, if not on this machine.
        self.tasks: dict[int, Task] = {}  # In the order in which the worker takes them.
        self.expected_time = 0.0  # Of all those.
        self.tasks_left: float = NEVER  # That the worker may still be given.
        self.stopping_tasks = 0  # The worker is killed if any of them does not stop in time.
        self.forget_worker()

    @property
    def is_in_use(self) -> bool:
        """Whether it has a worker or wants one."""
        return self.state is not State.EMPTY and self.ending != "idle"

    def forget_worker(self) -> None:
        self.worker = cast(Worker, None)  # Only used in a state that has a process.
        self.pid: int | None = None
        self.has_finished_a_task = False
        self.unresponsive_since: float | None = None  # By `Clock.awake`.
        self.taken_back: list[Task] = []  # When it was found not to respond.
        self.retiring: ExitReason | None = None  # Why the worker ends once its tasks have.
        self.ending: ExitReason | None = None  # Why the pool is ending the worker, as planned.
        self.fault: Death | None = None  # Why the pool gave up on the worker.
        self.killed = False


class Worker(Protocol):
    """The scheduler's commands to one worker, which the engine's `Connection` carries out.

    None of them calls back into the scheduler."""

    def stop(self) -> None: ...
    def kill(self) -> None: ...
    def send(self, task: Any) -> None: ...
    def cancel(self, task: Task) -> None: ...

    def recall(self) -> Collection[int]:
        """Take back every task that the worker has not claimed. It will never run those."""

    def unclaimed(self) -> Collection[int]:
        """The tasks that the worker is known not to have claimed yet. It keeps them."""

    def ping(self) -> None:
        """Send a ticket for no task. It is `unclaimed` until the worker looks for work."""

    def output_has_stalled(self) -> bool:
        """Whether the worker's output has ended, or has stood half-way since the last call."""

    def is_stopped(self) -> bool:
        """Whether the worker is known to have been stopped by a signal."""

    def probe(self, task: Task) -> None:
        """Ask how long the task has run. The answer goes to `Scheduler.status`."""

    def dump(self) -> None:
        """Get a stack by signal. The answer goes to `Scheduler.dumped`."""

    def dump_so_far(self) -> str | None:
        """The stack of a `dump` that is not yet answered, if it can be read without waiting."""

    def give_up(self) -> None:
        """The worker was killed but does not die. Report it as gone."""


class Outbox:
    """What the scheduler has for the driver: events and ended tasks, and when to call `tick`."""

    def __init__(self, wanted: Container[str]) -> None:
        self.items: deque[Task | tuple[type[Event], dict[str, Any], Task | None]] = deque()
        self.wanted = wanted  # Per-task events are made only if their name is in here.
        self.wake_at = NEVER

    def emit(self, kind: type[Event], about: Task | None = None, /, **fields: Any) -> None:
        self.items.append((kind, fields, about))

    def emit_latest(self, kind: type[Event], about: Task, /, **fields: Any) -> None:
        """As `emit`, but replace the task's event of this kind that has not been published yet."""
        for item in self.items:
            if type(item) is tuple and item[0] is kind and item[2] is about:
                item[1].update(fields)
                return
        self.emit(kind, about, **fields)

    def wake(self, at: float) -> None:
        if at < self.wake_at:
            self.wake_at = at


class Totals:
    """Counts that last through reopenings."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(
            ("ok", "error", "timeout", "crash", "cancelled", "rejected"), 0
        )
        self.restarts = 0
        self.names: set[str] = set()  # Registered in any worker.
