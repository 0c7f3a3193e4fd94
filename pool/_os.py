"""Every Linux-only call, each with its POSIX route beside it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap

# The variable lets the routes that macOS takes be tested on Linux.
LINUX = sys.platform == "linux" and not os.environ.get("GLASSPOOL_PORTABLE")

HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14
_MFD_CLOEXEC = 1


def anonymous_file() -> int:
    """A file with no name, which the kernel frees when its last holder is gone."""
    if LINUX and hasattr(os, "memfd_create"):
        return os.memfd_create("glasspool")
    if LINUX:
        # Builds for an old glibc, such as conda-forge's, lack the function but not the call.
        import ctypes

        libc = ctypes.CDLL(None, use_errno=True)
        if hasattr(libc, "memfd_create"):
            if (fd := int(libc.memfd_create(b"glasspool", _MFD_CLOEXEC))) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return fd
    import tempfile

    with tempfile.TemporaryFile(buffering=0) as file:
        return os.dup(file.fileno())


def prefer_huge_pages(view: memoryview) -> None:
    """Advise on memory about to be filled: faulting in small pages costs more than the copy."""
    if LINUX and len(view) >= 2 * HUGE_PAGE:
        import ctypes

        address = _address(view)
        skip = -address % HUGE_PAGE
        length = (len(view) - skip) // HUGE_PAGE * HUGE_PAGE
        madvise = ctypes.pythonapi.madvise
        madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(length), _MADV_HUGEPAGE)


def map_populated(fd: int, size: int) -> mmap.mmap:
    import mmap

    return mmap.mmap(fd, size, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))


def copy(source: memoryview, target: memoryview) -> bool:
    """Copy without the GIL. False for read-only memory, whose address ctypes will not give."""
    import ctypes

    origin: int | bytes
    if not source.readonly:
        origin = _address(source)
    elif type(source.obj) is bytes and len(source.obj) == len(source):
        origin = source.obj
    else:
        return False
    ctypes.memmove(_address(target), origin, min(len(source), len(target)))
    return True


def _address(writable: memoryview) -> int:
    import ctypes

    return ctypes.addressof(ctypes.c_char.from_buffer(writable))


def own_memory(pid: int) -> int:
    """Resident bytes of a process, less what it shares where that is known; 0 if it is gone."""
    import psutil

    try:
        info = psutil.Process(pid).memory_info()
    except (psutil.Error, OSError):
        return 0
    return int(info.rss - (getattr(info, "shared", 0) if LINUX else 0))


def prepare_to_list_processes() -> None:
    """An import at exit would make Python forget a Ctrl-C, and so change its exit status."""
    if not LINUX:
        import psutil  # noqa: F401


def groups_in_session(session: int) -> set[int]:
    """The process groups that have a member in this session."""
    if LINUX and os.path.isdir("/proc"):
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    else:
        import psutil

        pids = psutil.pids()
    groups = set()
    for pid in filter(None, pids):
        try:
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
        except OSError:
            continue
    return groups


def usable_cpus(root: str = "/") -> float:
    """CPUs that this process may use, by affinity and cgroup quota."""
    if sys.platform == "linux" and LINUX:
        return min([len(os.sched_getaffinity(0)), *_cgroup_quotas(root)])
    return os.cpu_count() or 1


def _cgroup_quotas(root: str) -> list[float]:
    from pathlib import Path

    def read(*paths: Path) -> list[str]:
        try:
            return [line for path in paths for line in path.read_text().splitlines()]
        except OSError:
            return []

    quotas = []
    for line in read(Path(root, "proc/self/cgroup")):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mounts, files = {""}, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts, files = {"cpu", controllers}, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # Ancestors limit us too, and a container sees its own group at the top of the mount.
        group = Path(path.lstrip("/"))
        levels = (group, *group.parents)
        for folder in [Path(root, "sys/fs/cgroup", m, level) for m in mounts for level in levels]:
            words = " ".join(read(*(folder / name for name in files))).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return quotas
