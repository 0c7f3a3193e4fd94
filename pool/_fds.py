"""Passing descriptors beside a frame, on a Unix socket of their own."""

from __future__ import annotations

import socket
from array import array

from ._shared_buffer import Descriptor


def send(channel: socket.socket, files: list[Descriptor], flags: int = 0) -> None:
    rights = array("i", [file.fd for file in files])
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)], flags)


def receive(channel: socket.socket, count: int) -> list[Descriptor]:
    """Descriptors go ahead of their frame, so this never waits. It may return too few."""
    rights = array("i")
    flags = socket.MSG_DONTWAIT | getattr(socket, "MSG_CMSG_CLOEXEC", 0)
    _, messages, _, _ = channel.recvmsg(1, socket.CMSG_SPACE(count * rights.itemsize), flags)
    for _, _, data in messages:
        rights.frombytes(data)
    return [Descriptor(fd) for fd in rights]
