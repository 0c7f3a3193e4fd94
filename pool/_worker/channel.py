"""The worker's ends of its pipes and sockets."""

from __future__ import annotations

import os
import sys
from _thread import RLock
from select import POLLIN, poll

from .._platform.spinning import Spinner
from .._transport import fd_passing
from .._transport.array_buffers import ArrayBuffers
from .._transport.endpoint import IN_BODY, Endpoint
from .._transport.fd_passing import Receiver, as_socket
from .._transport.segments import Segments
from .._transport.wire import TICKET, Decoder, frame
from .memory import memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .._transport.codec import Payload
    from .._transport.shared_buffer import Descriptor
    from .._transport.wire import Frame


def read_frames(fd: int, before_read: Callable[[], None] | None = None) -> Iterator[Frame]:
    """Ends when the parent is gone."""
    decoder = Decoder()
    while data := os.read(fd, 65536):
        yield from decoder.feed(data)
        if before_read:
            before_read()


class Channel:
    def __init__(self, fds: list[int]) -> None:
        self.endpoint = Endpoint(self, Segments(count=2), ArrayBuffers(count=0))
        self.fds = fds
        self.may_spin = False  # Not while tasks run on other threads, which need the GIL.
        self.tasks, self._results, self._tickets, self.control, self._files, self.dump = fds[:6]
        self._lock = RLock()
        self._receiver: Receiver | None = None
        self._opening = RLock()
        self._ticket: tuple[int, float] | None = None
        for fd in fds:
            os.set_inheritable(fd, False)

    def task_frames(self) -> Iterator[Frame]:
        spinner, poller = Spinner(), poll()
        poller.register(self.tasks, POLLIN)

        def spin() -> None:
            if self.may_spin and spinner.is_due():
                spinner.spin(lambda: poller.poll(0))

        return read_frames(self.tasks, spin)

    def claim(self, task_id: int) -> float | None:
        """Return the task's start deadline, or None if the parent took the task back.

        Tickets are written before their frames and in the same order, so a ticket for another
        task belongs to a frame further on, and is kept for it.
        """
        if self._ticket is None:
            try:
                self._ticket = TICKET.unpack(os.read(self._tickets, TICKET.size))
            except BlockingIOError:
                return None
        owner, deadline = self._ticket
        if owner != task_id:
            return None
        self._ticket = None
        return deadline

    def send(
        self,
        kind: int,
        task_id: int = 0,
        body: bytes | Payload = b"",
        ended: float = 0.0,
        run_time: float = 0.0,
        cpu_time: float = 0.0,
        credit: float = 0,
        before: bytes = b"",
    ) -> None:
        """`before` holds frames to go in the same write."""
        # Before taking the lock, so that other threads can send during a long copy.
        segment = None if isinstance(body, bytes) else self.endpoint.store(body)
        with self._lock:
            route = IN_BODY
            if not isinstance(body, bytes):
                body, route = self.endpoint.send(body, segment)
            data = frame(kind, task_id, body, route, ended, run_time, cpu_time, credit)
            self._write(before + data)

    def write(self, frames: bytes) -> None:
        with self._lock:
            self._write(frames)

    def _write(self, data: bytes) -> None:
        try:
            done = os.write(self._results, data)
            while done < len(data):
                done += os.write(self._results, memoryview(data)[done:])
        except OSError:
            # The parent is gone, or a task closed the pipe. Nothing can be reported any more.
            os._exit(1)

    def send_files(self, files: list[Descriptor], required: bool = True) -> None:
        fd_passing.send(self._open_files().socket, files, wait=required)

    def receive_files(self, count: int) -> list[Descriptor]:
        return self._open_files().receive(count)

    def _open_files(self) -> Receiver:
        with self._opening:
            self._receiver = self._receiver or Receiver(as_socket(self._files, blocking=True))
        return self._receiver

    def trim(self, idle: bool) -> None:
        """Give back the memory that is kept for reuse."""
        self.endpoint.segments.trim()
        self.endpoint.array_buffers.trim()
        memory.is_stale = True
        with self._lock:
            self.endpoint.drop_retired_mailboxes()
        if idle and "t" in getattr(sys, "abiflags", ""):
            import gc

            # On a free-threaded build, an object that another thread made is freed only when that
            # thread next runs, which an idle one does not, or by a collection.
            gc.collect()

    def disconnect(self) -> None:
        """In a forked child, point every descriptor at /dev/null, so no number is used again."""
        null = os.open(os.devnull, os.O_RDWR)
        for fd in self.fds:
            os.dup2(null, fd, inheritable=False)
        os.close(null)
        self._lock = RLock()
        self._opening = RLock()
        self.endpoint = Endpoint(self, Segments(count=0), ArrayBuffers(count=0))
