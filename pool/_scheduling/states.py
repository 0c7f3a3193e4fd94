"""The phases of a task and the states of a slot, with every change that can happen to them."""

from enum import Enum, auto


class Phase(Enum):
    """Where a task is. Its caller can be released in any phase: see `Task.outcome`."""

    NEW = auto()
    QUEUED = auto()
    AHEAD = auto()  # Sent to a busy worker. It still counts as queued, and can be taken back.
    RUNNING = auto()
    OFF_CLOCK = auto()  # Being imported or copied, which is not run time.
    PROBED = auto()  # It seems overdue, so its worker has been asked how long it has run.
    SIGNALLED = auto()  # The worker did not answer, so it was signalled for a stack.
    STOPPING = auto()  # Asked to stop. At its deadline, its worker is killed.
    GROUPED = auto()  # An item of a `batched` function, which the task of its group is running.
    DONE = auto()  # It no longer waits to start, and no worker is running it.


class State(Enum):
    EMPTY = auto()
    STARTING = auto()
    READY = auto()
    STOPPING = auto()  # The worker has been told to exit, or killed.
    BACKOFF = auto()  # Waiting to start a worker after a crash.
    DEAD = auto()  # Out of restarts.


# Looking a member up on its enum is slow enough to show in the cost of a task.
NEW, QUEUED, AHEAD, RUNNING, OFF_CLOCK, PROBED, SIGNALLED, STOPPING, GROUPED, DONE = Phase

# Each row is: from any of these, to any of these, and why. The state-machine test allows no other.
TASK_CHANGES = (
    ("NEW", "QUEUED", "it is admitted"),
    ("QUEUED", "AHEAD", "it is expected to be short, and so is a busy worker's task"),
    ("QUEUED AHEAD", "RUNNING OFF_CLOCK", "it starts, off the clock if its arguments are large"),
    ("RUNNING OFF_CLOCK", "PROBED", "its deadline passes"),
    ("PROBED", "SIGNALLED", "the worker has claimed it and does not answer"),
    ("RUNNING OFF_CLOCK PROBED SIGNALLED", "RUNNING OFF_CLOCK", "it proves not to be overdue"),
    ("RUNNING OFF_CLOCK PROBED SIGNALLED", "STOPPING", "it times out, or is cancelled"),
    ("AHEAD RUNNING OFF_CLOCK PROBED SIGNALLED", "QUEUED", "it is taken back, unclaimed"),
    ("NEW QUEUED AHEAD", "DONE", "it is refused, is cancelled, or cannot be sent"),
    ("QUEUED", "DONE", "it is meant for one worker, and that has ended"),
    ("RUNNING OFF_CLOCK PROBED SIGNALLED STOPPING", "DONE", "it ends, or its worker does"),
    ("RUNNING", "GROUPED", "it is an item, and has started together with others"),
    ("GROUPED", "QUEUED", "its group is taken back, unclaimed"),
    ("GROUPED", "DONE", "its group ends, or it alone is cancelled"),
)
SLOT_CHANGES = (
    ("EMPTY", "STARTING", "the pool starts or grows, or needs a replacement or a successor"),
    ("STARTING", "READY", "the worker says so"),
    ("STARTING READY", "STOPPING", "the pool tells the worker to exit, or kills it"),
    ("STARTING READY STOPPING", "EMPTY", "the process is gone"),
    ("EMPTY", "BACKOFF", "the worker crashed, and the next one has to wait"),
    ("EMPTY", "DEAD", "the worker failed to start, and no restart is left"),
    ("BACKOFF DEAD", "STARTING", "the wait is over, or work arrives for a dead slot"),
    ("BACKOFF DEAD", "EMPTY", "the pool closes, or dismisses the slot, or needs no temporary one"),
)
