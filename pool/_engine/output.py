"""Keeps what the program prints in order with what its workers print.

Into a pipe or a file, Python holds output back until a buffer is full, and a worker's lines would
overtake it. So while a pool has local workers, each line is written at once, as on a terminal.
Flushing before each task instead would cost every task, and could block the event loop.
"""

from __future__ import annotations

import contextlib
import io
import sys
import threading

# A pipe that nobody reads blocks a flush, so that is done in a thread, and waited for this long.
_FLUSH_WAIT = 0.05

_users: set[object] = set()
_changed: list[io.TextIOWrapper] = []


def keep_in_order(user: object) -> None:
    _users.add(user)
    stream = sys.stdout
    if isinstance(stream, io.TextIOWrapper) and not stream.line_buffering:
        _changed.append(stream)
        _apply(stream)


def release(user: object) -> None:
    _users.discard(user)
    with contextlib.suppress(IndexError):
        while not _users:
            _apply(_changed.pop())


def _apply(stream: io.TextIOWrapper) -> None:
    def reconfigure() -> None:
        # The program's next print reports a stream that is closed or broken.
        with contextlib.suppress(OSError, ValueError):
            while stream.line_buffering != (wanted := bool(_users)):
                stream.reconfigure(line_buffering=wanted)

    thread = threading.Thread(target=reconfigure, name="glasspool-stdout", daemon=False)
    with contextlib.suppress(RuntimeError):  # No threads are to be had, as at interpreter exit.
        thread.start()
        thread.join(_FLUSH_WAIT)
