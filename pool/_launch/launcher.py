"""The seam between a pool and wherever its workers run.

Every method here is called on the pool's event loop, and none may block. A link calls its sink
only from the loop or from `poll`, never from within another of its own methods.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .._death import Death
    from .._loops.loop import Loop
    from .._transport.shared_buffer import Descriptor


@dataclass(frozen=True)
class WorkerSpec:
    """How to start a worker's interpreter. `neighbours` is how many share the machine's CPUs."""

    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    python_args: tuple[str, ...] | None = None
    memory_limit: int | None = None
    neighbours: int = 1
    inherited_fds: tuple[int, ...] = ()  # Open in a local worker under the same numbers.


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

    def exited(self, death: Death) -> None:
        """Comes last and exactly once, after all that the worker wrote, even if it never ran."""


class Link(Protocol):
    """One worker."""

    def send(self, tickets: bytes, frames: bytes) -> None:
        """Write tickets, then frames, on the task channel."""

    def control(self, frames: bytes) -> None:
        """Write on the control channel."""

    def recall(self) -> bytes:
        """Take back the tickets that the worker has not read. If remote, only from `exited`."""

    def unclaimed(self) -> int:
        """How many tickets the worker is known not to have read."""

    def poll(self) -> object:
        """Give the sink now whatever has arrived."""

    def dump(self) -> None:
        """Get a stack by signal, from a worker whose helper thread cannot answer."""

    def memory(self) -> int:
        """The worker's own resident bytes, as last known."""

    def rest(self) -> None:
        """The worker is idle, so its memory needs less watching until the next `send`."""

    def kill(self) -> None:
        """End the worker and its process group."""

    def abandon(self) -> None:
        """Kill, and free everything without the loop. The sink hears no more. May block briefly."""

    def send_files(self, files: list[Descriptor], required: bool = True) -> None:
        """Pass descriptors ahead of their frame. Local links only.

        If the worker has too many unread, they wait for their turn. Those that are not `required`
        raise `OSError` instead.
        """

    def receive_files(self, count: int) -> list[Descriptor]:
        """Take the descriptors that came ahead of a frame. Local links only."""


class Launcher(Protocol):
    """Starts workers."""

    @property
    def local(self) -> bool:
        """Whether workers share this machine's clock, memory, `sys.path` and ticket pipes."""

    def default_size(self) -> int:
        """What `size="auto"` means."""

    def launch(self, spec: WorkerSpec, loop: Loop, sink: LinkListener) -> Link:
        """Begin to start a worker. An exception counts as a failed start."""
