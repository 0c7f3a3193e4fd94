"""The worker's ends of its pipes and sockets."""

from __future__ import annotations

import os
from _thread import RLock

from .._codec import Delivery, Parcel
from .._landing import Landing
from .._segments import Segments
from .._wire import IN_MAILBOX, TICKET, Decoder, frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator

    from .._mailbox import Letter, Mailbox
    from .._wire import Frame


def read_frames(fd: int) -> Iterator[Frame]:
    """Ends when the parent is gone."""
    decoder = Decoder()
    while data := os.read(fd, 65536):
        yield from decoder.feed(data)


class Channel:
    def __init__(self, fds: list[int]) -> None:
        self.fds = fds
        self.tasks, self._results, self._tickets, self.control = fds[:4]
        self._files, self.dump, self._mailbox_file = fds[4:]
        self._mailbox: Mailbox | None = None
        self.segments = Segments(count=1)
        self.landing = Landing(count=0)
        self._lock = RLock()
        self._socket: socket.socket | None = None
        self._ticket: tuple[int, float] | None = None
        for fd in fds:
            os.set_inheritable(fd, False)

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
        body: bytes | Parcel = b"",
        a: float = 0.0,
        b: float = 0.0,
        c: float = 0.0,
    ) -> None:
        if isinstance(body, Parcel):
            with self._lock:
                if body.fits_mailbox and self._open_mailbox().post(body.pieces, body.size):
                    self._write(frame(kind, task_id, b"", IN_MAILBOX, a, b, c))
                    return
            from .. import _fds

            layout, files = body.store(self.segments)
            with self._lock:
                body.leave(lambda: _fds.send(self._files_socket(), files))
                self._write(frame(kind, task_id, layout, len(files), a, b, c))
        else:
            with self._lock:
                self._write(frame(kind, task_id, body, 0, a, b, c))

    def _write(self, data: bytes) -> None:
        try:
            done = os.write(self._results, data)
            while done < len(data):
                done += os.write(self._results, memoryview(data)[done:])
        except OSError:
            # The parent is gone, or a task closed the pipe. Nothing can be reported any more.
            os._exit(1)

    def receive(self, body: bytes, fds: int) -> Letter | Delivery:
        """The message of a frame that does not hold it."""
        if fds == IN_MAILBOX:
            return self._open_mailbox().collect()
        from .. import _fds

        return Delivery(body, _fds.receive(self._files_socket(), fds), fds, self.landing)

    def _open_mailbox(self) -> Mailbox:
        if self._mailbox is None:
            from .._mailbox import WORKER, Mailbox

            self._mailbox = Mailbox(self._mailbox_file, WORKER)
        return self._mailbox

    def _files_socket(self) -> socket.socket:
        import socket

        with self._lock:
            if self._socket is None:
                self._socket = socket.socket(fileno=self._files)
                self._socket.setblocking(True)
        return self._socket

    def disconnect(self) -> None:
        """For a fork of the worker. The numbers stay taken, so nothing else can be hit."""
        null = os.open(os.devnull, os.O_RDWR)
        for fd in self.fds:
            os.dup2(null, fd, inheritable=False)
        os.close(null)
        self._lock = RLock()
        self._mailbox = None
        self.segments = Segments(count=0)
