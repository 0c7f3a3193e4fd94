"""Passing descriptors beside a frame, on a Unix socket of their own.

This uses `_socket`, which is quick to import and which gevent and eventlet leave alone.
"""

from __future__ import annotations

import errno
import os
import sys
from struct import calcsize, iter_unpack, pack

from .shared_buffer import Descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

_SO_NOSIGPIPE = 0x1022


def as_socket(fd: int, blocking: bool) -> socket:
    """The socket owns `fd`. Writing to it with `no_sigpipe()` raises no signal."""
    import _socket

    channel = _socket.socket(fileno=fd)
    channel.setblocking(blocking)
    if sys.platform == "darwin":  # Older versions of macOS have no flag for a single write.
        channel.setsockopt(_socket.SOL_SOCKET, _SO_NOSIGPIPE, 1)
    return channel


def no_sigpipe() -> int:
    import _socket

    return getattr(_socket, "MSG_NOSIGNAL", 0)


def means_closed(error: OSError) -> bool:
    """Whether a write failed because the other end has been closed."""
    return isinstance(error, ConnectionError) or error.errno == errno.ENOTCONN


def send(channel: socket, files: list[Descriptor], wait: bool = False) -> None:
    import _socket

    rights = pack(f"{len(files)}i", *(file.fd for file in files))
    flags = no_sigpipe() | (0 if wait else _socket.MSG_DONTWAIT)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)], flags)


class Receiver:
    def __init__(self, channel: socket) -> None:
        self.socket = channel
        self._leftovers = 0  # Messages whose descriptors were lost. Their byte may be unread.

    def receive(self, count: int) -> list[Descriptor]:
        """Returns too few if this process has no room for them all."""
        import _socket

        space = _socket.CMSG_SPACE(count * calcsize("i"))
        flags = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)
        while True:
            try:
                messages = self.socket.recvmsg(1, space, flags)[1]
            except OSError as error:
                # Linux gives those that fit. macOS throws them all away, and fails.
                if error.errno not in (errno.EMSGSIZE, errno.EMFILE):
                    raise
                self._leftovers += 1
                return []
            if messages or not self._leftovers:
                break
            self._leftovers -= 1
        files = [Descriptor(fd) for *_, data in messages for (fd,) in iter_unpack("i", data)]
        if not flags:
            for file in files:
                os.set_inheritable(file.fd, False)
        return files
