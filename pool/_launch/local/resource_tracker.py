"""Shares multiprocessing's resource tracker with workers, as its own children do.

A tracker deletes the `SharedMemory` and semaphores that are left once all its users have ended.
A worker's own would delete blocks that the parent still uses, and would be killed with the worker.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from multiprocessing import resource_tracker
from typing import Any


def tracker_descriptor(spawn: Callable[[int], None]) -> int:
    """The pipe to this process's tracker. `spawn` starts one, to read a pipe, if need be.

    multiprocessing would start it from sys.executable, which may be uWSGI or a frozen program.
    """
    import fcntl

    tracker: Any = resource_tracker._resource_tracker
    with tracker._lock:
        if tracker._fd is None or not tracker._check_alive():
            reader, writer = os.pipe()
            try:
                spawn(reader)
                # Above the numbers of stdio, which a daemon may have closed.
                tracker._fd = fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 3)
            finally:
                os.close(reader)
                os.close(writer)
        # Python's exit would wait for the tracker, which waits for workers, which wait for it.
        tracker._pid = None
        return int(tracker._fd)
