"""Ending and measuring other processes."""

from __future__ import annotations

import os
import sys

from .system import LINUX, libc

if sys.platform == "linux":  # Here, so that no fork of a template has to load it.
    import fcntl

_SIGKILL = 9
_PR_SET_CHILD_SUBREAPER = 36


def send_signal(pid: int, number: int = _SIGKILL) -> None:
    """A negative `pid` names a process group."""
    try:  # noqa: SIM105  # contextlib is slow to import.
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):  # macOS refuses a group of only zombies.
        pass


def end_sessions(sessions: set[int]) -> None:
    """Kill all that is in them. Commands such as `timeout` make process groups of their own."""
    groups = sessions | _groups_in(sessions) if sessions else set()
    for group in sorted(groups, key=os.getpgrp().__eq__):  # This process's own goes last.
        send_signal(-group)
    for group in groups:
        reap(-group)  # Pid 1 of a container inherits orphans.


def reap(pid: int) -> None:
    """Wait for this child, or with a negative `pid` for every child in that group."""
    try:
        while True:
            os.waitpid(pid, 0)
    except ChildProcessError:
        return


def _groups_in(sessions: set[int]) -> set[int]:
    try:
        if LINUX and os.path.isdir("/proc"):
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        else:
            import psutil

            pids = psutil.pids()
    except (OSError, ImportError):
        return set()
    groups = set()
    for pid in filter(None, pids):
        try:
            if os.getsid(pid) in sessions:
                groups.add(os.getpgid(pid))
        except OSError:
            continue
    return groups


def prepare_to_end_sessions() -> None:
    """An import at exit would make Python forget a Ctrl-C, and so change its exit status."""
    if not LINUX:
        import psutil  # noqa: F401


def adopt_orphans() -> None:
    """Make descendants that lose their parent children of this process, and not of pid 1."""
    if sys.platform == "linux":
        libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_group_when_closed(pipe: int) -> None:
    """Have Linux kill this process's group when the pipe has no writer left. It needs no GIL."""
    if sys.platform == "linux" and LINUX:
        try:
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(pipe, fcntl.F_SETSIG, _SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
        except OSError:
            return  # Some sandboxes lack these calls.


def can_measure_memory() -> bool:
    return sys.platform != "linux" or os.path.exists("/proc/self/statm")


def own_memory(pid: int, inherited: int = 0) -> int:
    """Resident bytes of a process, less what it shares where that is known; 0 if it is gone.

    For a fork, `inherited` is its size at birth. What it still shares of that is left out too,
    which takes Linux some milliseconds for each gigabyte.
    """
    try:
        if not LINUX:
            return _resident_memory(pid)
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            _, resident, shared = map(int, file.read().split()[:3])
    except (OSError, ValueError):
        return 0
    size = (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return max(size - _still_shared(pid, inherited), 0) if inherited else size


def _still_shared(pid: int, inherited: int) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb", buffering=0) as file:
            words = file.read().split()
        return min(int(words[words.index(b"Shared_Dirty:") + 1]) * 1024, inherited)
    except (OSError, ValueError):
        return inherited


def _resident_memory(pid: int) -> int:
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0
