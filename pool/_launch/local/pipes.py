"""The descriptors between a pool and its local processes. The pool keeps as few as it can.

| For a worker's | Linux | Elsewhere |
|---|---|---|
| Tasks | A pipe, open both ways | A socket |
| Results | A pipe | A pipe |
| Tickets | A pipe, open both ways | Both ends of a pipe |
| Control | A socket | A socket |
| Passing files | A socket | A socket |

Writing to a dead worker must not raise SIGPIPE, which ends a program that has restored that
signal's default action. A pipe that the pool can read never does, and a socket is told not to.
"""

from __future__ import annotations

import _socket
import functools
import os
import sys
from collections.abc import Callable

from ..._platform import system
from ..._platform.forks import descriptor_lock
from ..._transport import fd_passing
from ..._transport.shared_buffer import Descriptor
from ..._transport.wire import TICKET
from .dumps import DumpFile

if sys.platform != "win32":  # Not on first use, when there may be no descriptor to import with.
    import fcntl
    import termios

# A descriptor, and the function that writes to it.
Outlet = tuple[int, Callable[[bytes | bytearray], int]]

_SPARE_DESCRIPTORS = 16
_TASK_BUFFER = 64 << 10  # As much as a pipe holds. macOS gives a socket 8 KiB.
_FILE_BUFFER = 8 << 10  # Files on their way count against a quota that a user's processes share.


class _Descriptors:
    """Call `open` with `descriptor_lock` held, and `close` if it fails."""

    def __init__(self) -> None:
        self.is_open = False
        self.dump = DumpFile()
        self.theirs: list[int] = []
        self._fds: set[int] = set()
        self._sockets: list[_socket.socket] = []

    def _socket_pair(self, buffer: int) -> tuple[int, _socket.socket]:
        theirs, ours = self._adopt(*(end.detach() for end in _socket.socketpair()))
        os.set_blocking(theirs, True)  # It is not, if the program has set a default timeout.
        self._fds.remove(ours)
        self._sockets.append(channel := fd_passing.as_socket(ours, blocking=False))
        channel.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, buffer)
        return theirs, channel

    def _open_dump(self) -> int:
        (fd,) = self._adopt(system.anonymous_file())
        self.dump.map(fd)
        return fd

    def _adopt(self, *fds: int) -> list[int]:
        """In a daemon that has closed stdio, these may have its numbers, and so are moved."""
        self._fds.update(fds)
        moved = []
        for fd in fds:
            moved.append(fd if fd > 2 else fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3))
            self._fds.add(moved[-1])
        self._close({*fds} - {*moved})
        return moved

    def _close(self, fds: set[int]) -> None:
        with descriptor_lock:
            fds, self._fds = self._fds & fds, self._fds - fds
            for fd in fds:
                os.close(fd)

    def close_sockets(self) -> None:
        with descriptor_lock:
            self.is_open = False
            while self._sockets:
                self._sockets.pop().close()

    def close(self) -> None:
        with descriptor_lock:
            self.close_sockets()
            self._close(self._fds)
            self.dump = DumpFile()


class TemplatePipes(_Descriptors):
    def open(self) -> None:
        messages, ours = self._socket_pair(_TASK_BUFFER)
        self.messages = _outlet(ours)
        files, self.files = self._socket_pair(_TASK_BUFFER)
        self.theirs = [messages, files, self._open_dump()]
        self.is_open = True

    def close_theirs(self) -> None:
        self._close({*self.theirs})


class WorkerPipes(_Descriptors):
    def open(self) -> None:
        tasks, self.tasks = self._open_tasks()
        self.results, results = self._adopt(*os.pipe())
        self.tickets_in, self.tickets_out = self._open_tickets()
        control, ours = self._socket_pair(_TASK_BUFFER)
        self.control = _outlet(ours)
        files, self.files = self._socket_pair(_FILE_BUFFER)
        self.file_receiver = fd_passing.Receiver(self.files)
        for fd in (self.results, self.tickets_in, self.tickets_out):
            os.set_blocking(fd, False)
        (tickets,) = self._adopt(os.dup(self.tickets_in))
        self.theirs = [tasks, results, tickets, control, files, self._open_dump()]
        # A worker must not take the last descriptors, which results and the program need.
        spare = range(_SPARE_DESCRIPTORS - len(self.theirs))
        self._close({self._adopt(os.dup(tickets))[0] for _ in spare})
        self.is_open = True

    def send_theirs(self, template: _socket.socket) -> int:
        """Pass the worker's ends, close them here, and return how many there were."""
        self._fds -= {*self.theirs}
        files = [Descriptor(fd) for fd in self.theirs]
        try:
            fd_passing.send(template, files)
        finally:
            files.clear()  # A traceback must not keep them open.
        return len(self.theirs)

    def _open_tasks(self) -> tuple[int, Outlet]:
        theirs, writing = self._adopt(*os.pipe())
        ours = self._reopen(writing)
        self._close({writing})
        if ours is not None:
            os.set_blocking(ours, False)
            return theirs, (ours, functools.partial(os.write, ours))
        self._close({theirs})
        theirs, channel = self._socket_pair(_TASK_BUFFER)
        return theirs, _outlet(channel)

    def _open_tickets(self) -> tuple[int, int]:
        reading, writing = self._adopt(*os.pipe())
        if (both := self._reopen(writing)) is None:
            return reading, writing
        self._close({reading, writing})
        return both, both

    def _reopen(self, pipe_end: int) -> int | None:
        fd = system.reopen_both_ways(pipe_end)
        return None if fd is None else self._adopt(fd)[0]

    def count(self) -> int:
        """How many tickets are unread."""
        if not self.is_open:
            return 0
        waiting = fcntl.ioctl(self.tickets_in, termios.FIONREAD, bytes(4))
        return int.from_bytes(waiting, sys.byteorder) // TICKET.size

    def recall(self) -> bytes:
        try:
            return os.read(self.tickets_in, 65536) if self.is_open else b""
        except BlockingIOError:
            return b""


def _outlet(channel: _socket.socket) -> Outlet:
    flags = fd_passing.no_sigpipe()

    def send(data: bytes | bytearray) -> int:
        try:
            return channel.send(data, flags)
        except OSError as error:
            if not fd_passing.means_closed(error):
                raise
            return len(data)  # The worker's death is seen from its process.

    return channel.fileno(), send
