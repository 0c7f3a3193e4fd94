"""The Unix sockets between programs and the command. Each request and answer is a line of JSON."""

import json
import os
import socket
import stat
import struct
import sys
import time
from pathlib import Path
from typing import Any

MAX_PROFILE = 3600  # Seconds.

_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE = 0, 1, 76  # macOS and the BSDs.


def folder() -> Path:
    """Not under TMPDIR or XDG_RUNTIME_DIR, which differ between a service and a shell."""
    return Path(os.environ.get("GLASSPOOL_CONSOLE_DIR") or f"/tmp/glasspool-{os.geteuid()}")


def check_private(path: Path) -> None:
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} must be a folder that only this user can use (mode 700)")


def is_same_user(connection: socket.socket) -> bool:
    """The folder's mode does not stop root, or anyone after the mode is changed."""
    if sys.platform == "linux":
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        peer = connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_SIZE)
    return bool(struct.unpack_from("II", peer)[1] == os.geteuid())


def send(connection: socket.socket, message: dict[str, Any], seconds: float) -> None:
    connection.settimeout(seconds)
    # The program may have restored SIGPIPE's default action, which would end it.
    connection.sendall(json.dumps(message).encode() + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))


def receive(connection: socket.socket, seconds: float, max_bytes: int) -> dict[str, Any]:
    """Raises `ValueError` for what is not a message, and `OSError` if none arrives in time."""
    deadline, data = time.monotonic() + seconds, bytearray()
    while True:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        if not (chunk := connection.recv(65536)):
            raise ConnectionResetError
        part, ended, _ = chunk.partition(b"\n")
        data += part
        if len(data) > max_bytes:
            raise ValueError(f"A message can have at most {max_bytes} bytes")
        if ended:
            break
    try:
        message = json.loads(data)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ValueError("A message must be a JSON object on one line")
    return message
