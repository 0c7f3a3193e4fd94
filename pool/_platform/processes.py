"""Ending and measuring other processes."""

from __future__ import annotations

import os
import sys
from time import clock_gettime

from .system import LINUX, libc

if sys.platform == "linux":  # Here, so that no fork of a template has to load it.
    import fcntl

_SIGKILL = 9
_PR_SET_CHILD_SUBREAPER = 36
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

# Of a process: its CPU time, its peak resident bytes, and how many of them are now files or shared
# memory. The last two are None where they are not known.
Usage = tuple[float, int | None, int | None]

_os = vars(os).copy()  # Taken now, since a preloaded module may have gevent replace some.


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


def next_child_change() -> tuple[int, int, Usage | None]:
    """Like `waitpid` for any child that has ended, stopped or resumed, without blocking.

    Also gives what a child that has ended had used.
    """
    changes = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
    if sys.platform != "linux" or not LINUX:
        pid, status = _os["waitpid"](-1, changes)
        return pid, status, None
    if (change := _os["waitid"](os.P_ALL, 0, changes | os.WEXITED | os.WNOWAIT)) is None:
        return 0, 0, None
    cpu = _cpu_time(change.si_pid)  # Before it is reaped, since the totals include its children.
    pid, status, total = _os["wait4"](change.si_pid, changes)
    had_children = cpu is None or total.ru_utime + total.ru_stime > cpu + 0.001
    peak = None if had_children else total.ru_maxrss * MAXRSS_UNIT
    return pid, status, None if cpu is None else (cpu, peak, None)


def usage(pid: int) -> Usage | None:
    """None if the process is gone."""
    if (cpu := _cpu_time(pid)) is None:
        return None
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            words = file.read().split()
        peak, files, shared = (
            int(words[words.index(name) + 1]) * 1024
            for name in (b"VmHWM:", b"RssFile:", b"RssShmem:")
        )
    except (OSError, ValueError):
        return cpu, None, None
    return cpu, peak, files + shared


def clock_of_thread(thread: int) -> int:
    """For a thread of this process on Linux, the id that `pthread_getcpuclockid` gives."""
    return (~thread << 3) | 6


def thread_cpu_time(pid: int, thread: int) -> float | None:
    """For a thread of any process on Linux, in whole ticks of the kernel. None if it is gone."""
    try:
        with open(f"/proc/{pid}/task/{thread}/stat", "rb", buffering=0) as file:
            user, kernel = file.read().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(kernel)) / os.sysconf("SC_CLK_TCK")
    except (OSError, ValueError):
        return None


def _cpu_time(pid: int) -> float | None:
    if LINUX:
        try:
            return clock_gettime((~pid << 3) | 2)  # The id that `clock_getcpuclockid` gives.
        except OSError:
            return None
    import psutil

    try:
        return float(sum(psutil.Process(pid).cpu_times()[:2]))
    except psutil.Error:
        return None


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
    return max(size - still_shared(pid, inherited), 0) if inherited else size


def still_shared(pid: int, inherited: int) -> int:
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
