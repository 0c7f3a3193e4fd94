"""What the scheduler keeps about tasks and slots, and how it reaches the world."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Collection, Container
from dataclasses import dataclass
from typing import Any, Protocol

from .._death import Death
from .._timing import NEVER
from ..events import ErrorInfo, Event, ExitReason, Outcome


class Phase(enum.Enum):
    """Where a task is. Whether its caller still waits is apart from this: see `Task.outcome`."""

    NOWHERE = enum.auto()  # Not yet admitted, or no longer on any worker.
    QUEUED = enum.auto()
    AHEAD = enum.auto()  # With a busy worker, but still waiting, and recallable.
    RUNNING = enum.auto()
    PAUSED = enum.auto()  # Importing or being copied, which is not run time.
    PROBED = enum.auto()  # Seems overdue; the worker has been asked.
    SIGNALLED = enum.auto()  # The worker did not answer, so it was signalled for a stack.
    STOPPING = enum.auto()  # Asked to stop. At the deadline its worker is killed.


class State(enum.Enum):
    EMPTY = enum.auto()
    STARTING = enum.auto()
    READY = enum.auto()
    STOPPING = enum.auto()
    BACKOFF = enum.auto()
    DEAD = enum.auto()


# Looking a member up on its enum is slow enough to show in the cost of a task.
NOWHERE, QUEUED, AHEAD, RUNNING, PAUSED, PROBED, SIGNALLED, STOPPING = Phase


@dataclass(slots=True, eq=False, repr=False)
class Task:
    """One submission."""

    id: int = 0
    name: str = ""
    work: str = ""  # What its run time is estimated by: its name, unless it is a chunk.
    timeout: float = NEVER
    priority: int = 0
    by_name: bool = False
    exempt: bool = False  # From the queue's limits, as part of a batch.
    bulky: bool = False  # Too big to hand ahead. Set, as is `large`, by `Port.pack`.
    large: bool = False  # Copying it takes a noticeable time.
    is_stream: bool = False
    may_hold_a_lane: bool = False  # A stream that was not opened inside another stream's block.

    phase: Phase = NOWHERE
    slot: Slot | None = None
    submitted: float = 0.0
    sent: float = 0.0
    started: float | None = None
    start_by: float = NEVER  # The deadline on its ticket.
    deadline: float = NEVER
    deadline_set: float = 0.0  # When.
    cost: float = 0.0
    returns: int = 0  # Times that it went back in line after it was counted as started.
    bounces: int = 0  # Workers that died before they could claim it.
    still: float | None = None  # `Clock.awake` since which it has been unclaimed, or paused.
    stuck_loading: bool = False
    signalled: float = -NEVER  # When its worker was last signalled for its stack.
    timed_out: bool = False

    outcome: Outcome | None = None  # Set once, when the caller is released.
    value: Any = None  # The result, or the exception to raise.
    error: ErrorInfo | None = None
    worker: int | None = None
    pid: int | None = None
    node: str | None = None
    wait: float = 0.0
    duration: float = 0.0
    cpu: float = 0.0

    def is_paused(self) -> bool:
        """Whether it is a stream that can send no more until its reader reads on."""
        return False


class Slot:
    """A place for one worker at a time."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.state = State.EMPTY
        self.pid: int | None = None
        self.node: str | None = None  # Of its latest worker, so that a death can be placed.
        self.since = 0.0  # When it entered its state.
        self.deadline = NEVER
        self.deadline_set = 0.0  # When.
        # In the order in which the worker takes them.
        self.tasks: dict[int, Task] = {}
        self.load = 0.0  # Their expected run time.
        self.budget: float = NEVER  # Tasks that the worker may still be given.
        self.proven = False  # The worker has finished a task.
        self.stopping_tasks = 0  # Each may yet cost the worker.
        self.aside: float | None = None  # `Clock.awake` when it was found not to respond.
        self.dropped: list[Task] = []  # Those that were taken back from it then.
        self.crashes = 0
        self.replaces: str | None = None
        self.ending: ExitReason | None = None
        self.fault: Death | None = None  # Why the pool gave up on the worker.
        self.killed = False
        self.displaced = False  # It ends once its tasks have.


class Port(Protocol):
    """The scheduler's commands. None of them calls back into it."""

    def spawn(self, slot: Slot) -> None: ...
    def stop(self, slot: Slot) -> None: ...
    def kill(self, slot: Slot) -> None: ...
    def send(self, slot: Slot, task: Task) -> None: ...
    def cancel(self, slot: Slot, task: Task) -> None: ...

    def pack(self, task: Task) -> tuple[Outcome, BaseException] | None:
        """Make the task ready to send, or say how it ends instead."""

    def recall(self, slot: Slot) -> Collection[int]:
        """Take back every task that the worker has not claimed. It will never run those."""

    def unclaimed(self, slot: Slot) -> Collection[int]:
        """The tasks that the worker is known not to have claimed yet. It keeps them."""

    def ping(self, slot: Slot) -> None:
        """Send a ticket for no task. It is `unclaimed` until the worker looks for work."""

    def stalled(self, slot: Slot) -> bool:
        """Whether the worker's output has ended, or has stood half-way since the last call."""

    def is_stopped(self, slot: Slot) -> bool:
        """Whether the worker is known to have been stopped by a signal."""

    def probe(self, slot: Slot, task: Task) -> None:
        """Ask how long the task has run. The answer is `Scheduler.status`."""

    def dump(self, slot: Slot) -> None:
        """Get a stack by signal. The answer is `Scheduler.dumped`."""

    def give_up(self, slot: Slot) -> None:
        """A killed worker will not die. Report it as gone."""


class Outbox:
    """Events and ended tasks, in order, and the time at which to call `Scheduler.tick`."""

    def __init__(self, wanted: Container[str]) -> None:
        self.items: deque[Task | tuple[type[Event], dict[str, Any]]] = deque()
        self.wanted = wanted  # Events of every task are only made if somebody listens.
        self.wake_at = NEVER

    def emit(self, kind: type[Event], /, **fields: Any) -> None:
        self.items.append((kind, fields))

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
