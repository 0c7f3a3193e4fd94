"""The descriptors between a pool and one local worker, of which the pool keeps as few as it can.

| For | Linux | Elsewhere |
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
from typing import TYPE_CHECKING, ClassVar

from ..._platform import system
from ..._platform.forks import descriptor_lock
from ..._transport import fd_passing
from ..._transport.wire import TICKET

if sys.platform != "win32":  # Not on first use, when there may be no descriptor to import with.
    import fcntl
    import termios

if TYPE_CHECKING:
    import mmap

# A descriptor, and the function that writes to it.
Outlet = tuple[int, Callable[[bytes | bytearray], int]]

_MAX_DUMPS = 4 << 20
_TASK_BUFFER = 64 << 10  # As much as a pipe holds. macOS gives a socket 8 KiB.
_FILE_BUFFER = 8 << 10  # Files on their way count against a quota that a user's processes share.


class Pipes:
    # The pipe whose closing tells every watchdog that this process has died, and its users.
    _lifeline: ClassVar[list[int]] = []
    _users: ClassVar[set[Pipes]] = set()

    def __init__(self) -> None:
        self.is_open = False
        self._fds: set[int] = set()
        self._only_theirs: set[int] = set()
        self._sockets: list[_socket.socket] = []
        self._dump: mmap.mmap | None = None
        self._dump_offset = 0

    def open(self) -> None:
        """Call with `descriptor_lock` held, and `close` if it fails."""
        self._users.add(self)
        if not self._lifeline:
            self._lifeline.extend(self._adopt(*os.pipe()))
            self._fds.clear()
        self.lifeline = self._lifeline[0]

        tasks, self.tasks = self._open_tasks()
        self.results, results = self._adopt(*os.pipe())
        self.tickets_in, self.tickets_out = self._open_tickets()
        control, ours = self._socket_pair(_TASK_BUFFER)
        self.control = _outlet(ours)
        files, self.files = self._socket_pair(_FILE_BUFFER)
        self.file_receiver = fd_passing.Receiver(self.files)
        dump = self._open_dump()
        for fd in (self.results, self.tickets_in, self.tickets_out):
            os.set_blocking(fd, False)
        self.theirs = [tasks, results, self.tickets_in, control, files, dump]
        self._only_theirs = {tasks, results, control, files, dump}
        self.is_open = True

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

    def _reopen(self, pipe_end: int) -> int | None:
        fd = system.reopen_both_ways(pipe_end)
        return None if fd is None else self._adopt(fd)[0]

    def _socket_pair(self, buffer: int) -> tuple[int, _socket.socket]:
        theirs, ours = self._adopt(*(end.detach() for end in _socket.socketpair()))
        os.set_blocking(theirs, True)  # It is not, if the program has set a default timeout.
        self._fds.remove(ours)
        self._sockets.append(channel := fd_passing.as_socket(ours, blocking=False))
        channel.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, buffer)
        return theirs, channel

    def _open_dump(self) -> int:
        """The worker writes its stacks to a file, which the pool reads through a mapping."""
        (fd,) = self._adopt(system.anonymous_file())
        os.pwrite(fd, b"\0", 0)  # Even reading a page for which there is no room is a bus error.
        os.ftruncate(fd, _MAX_DUMPS)
        self._dump = system.map_shared(fd, _MAX_DUMPS)
        return fd

    def dump_size(self) -> int:
        """How much of a dump is unread. It is text, so it ends at the first zero."""
        if self._dump is None:
            return 0
        end = self._dump.find(b"\0", self._dump_offset)
        return (_MAX_DUMPS if end < 0 else end) - self._dump_offset

    def read_dump(self) -> bytes:
        start = self._dump_offset
        self._dump_offset += self.dump_size()
        return b"" if self._dump is None else self._dump[start : self._dump_offset]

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
            self._fds = self._fds - fds
            for fd in fds:
                os.close(fd)

    def close_theirs(self) -> None:
        self._close(self._only_theirs)

    def close(self) -> None:
        with descriptor_lock:
            self.is_open, self._dump = False, None
            self._close(self._fds)
            while self._sockets:
                self._sockets.pop().close()
            self._users.discard(self)
            while self._lifeline and not self._users:
                os.close(self._lifeline.pop())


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
