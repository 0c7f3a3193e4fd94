"""What a pool needs from wherever its workers run.

A `Launcher` opens a `Spawner` for each run or restart of a pool, which gives a `Link` per worker.
Every method is called on the pool's event loop, and none may block. A link calls its listener only
from the loop or from `poll`, never from within another of its own methods.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .._loops.loop import Callback, Loop
    from .._platform.processes import Usage
    from .._transport.shared_buffer import Descriptor
    from .._values.death import Death


@dataclass(frozen=True)
class Capabilities:
    """What a launcher's workers have in common with the pool's process."""

    # The file system and the command line, so they follow its `sys.path` and directory.
    shares_files: bool = False
    # Standard output, so the pool keeps the program's lines in order with theirs.
    shares_output: bool = False
    # They may be given multiprocessing's secret key, which a manager's proxies need.
    shares_authkey: bool = False
    # Links have `files`, so values can cross in shared memory.
    passes_descriptors: bool = False
    # Links have `tickets`, and workers read the same clock, so tasks can be handed ahead.
    recalls_tickets: bool = False
    # They are forks of one process that has imported `WorkerSpec.preload`, so they need not.
    preloads_once: bool = False


@dataclass(frozen=True)
class WorkerSpec:
    """How to start a worker's interpreter."""

    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    python_args: tuple[str, ...] | None = None
    memory_limit: int | None = None
    neighbours: int = 1  # How many workers share the machine's CPUs.
    inherited_fds: tuple[int, ...] = ()  # Open in the worker under the same numbers.
    preload: bytes | None = field(default=None, repr=False)  # For `Preloaded.load`, pickled.


class Launcher(Protocol):
    """Says where workers run. Several pools may share one."""

    @property
    def capabilities(self) -> Capabilities: ...

    def default_size(self) -> int:
        """What `size="auto"` means."""

    def open(self, spec: WorkerSpec, loop: Loop) -> Spawner:
        """Called when a pool starts or restarts. Raises if this system cannot run a pool."""


class Spawner(Protocol):
    """Starts workers of one run of a pool, all alike."""

    def launch(self, listener: LinkListener) -> Link:
        """Begin to start a worker. It never raises: a failure is reported as the worker's exit."""

    def with_env(self, env: dict[str, str]) -> Spawner:
        """Another spawner, whose workers differ from this one's only in `WorkerSpec.env`."""

    def import_path(self) -> list[str]:
        """What workers add to `sys.path`. Asked often, so it is the same list until it changes."""

    def expect_import(self, module: str) -> None:
        """A worker has imported this part of its runtime, so later ones probably will too."""

    def close(self, then: Callback) -> bool:
        """Called once every link has ended. If it returns False, call it again after `then`."""

    def abandon(self) -> None:
        """Close without the loop. May block briefly."""


class Link(Protocol):
    """One worker. After it has ended, requests to it are dropped."""

    @property
    def tickets(self) -> Tickets | None: ...

    @property
    def files(self) -> Files | None: ...

    def send(self, tickets: bytes, frames: bytes) -> None:
        """Write tickets, then frames, on the task channel."""

    def control(self, frames: bytes) -> None:
        """Write on the control channel."""

    def poll(self) -> object:
        """Give the listener now whatever has arrived."""

    def dump(self) -> None:
        """Get a stack from a worker whose helper thread cannot answer."""

    def dump_so_far(self) -> str | None:
        """What the worker has written for a `dump` that is not yet answered, if it is at hand."""

    def memory(self) -> int:
        """The worker's own resident bytes, as last known."""

    def usage(self) -> Usage | None:
        """What the worker has used until now or until its death. None if that is not known."""

    def is_stopped(self) -> bool:
        """Whether the worker is known to be suspended, as by SIGSTOP."""

    def rest(self) -> None:
        """The worker is idle, so its memory needs less watching until the next `send`."""

    def kill(self) -> None:
        """End the worker and every process that it started."""

    def abandon(self) -> None:
        """Kill, and free everything without the loop or the listener. May block briefly."""


class Tickets(Protocol):
    """The tickets that a living worker has been sent and has not read."""

    def count(self) -> int: ...

    def recall(self) -> bytes:
        """Take them back, so that the worker skips their tasks."""


class Files(Protocol):
    """Passes descriptors to and from a worker, each batch ahead of its frame."""

    def send_files(self, files: list[Descriptor], required: bool = True) -> None:
        """If the worker has too many unread, these wait, or raise `OSError` if not `required`."""

    def receive_files(self, count: int) -> list[Descriptor]: ...


class LinkListener(Protocol):
    """What a link tells the pool."""

    def spawned(self, pid: int, node: str | None = None) -> None:
        """The process exists, here or on the machine that `node` names. Comes before any data."""

    def received(self, data: bytes) -> None:
        """The worker wrote this."""

    def output_ended(self) -> None:
        """The worker can write no more: it is exiting, or a task has closed its pipe."""

    def dumped(self, stack: str | None) -> None:
        """The answer to `Link.dump`."""

    def displaced(self) -> None:
        """The worker would be better placed elsewhere. Replace it once its tasks have ended."""

    def exited(self, death: Death, unread_tickets: bytes) -> None:
        """Comes last and exactly once, after all that the worker wrote, even if it never ran."""
