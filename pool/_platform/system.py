"""Every Linux-only call, each with its POSIX route beside it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import mmap
    from typing import Any

# The variable lets the routes that macOS takes be tested on Linux.
LINUX = sys.platform == "linux" and not os.environ.get("GLASSPOOL_PORTABLE")

HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14
_MAP_FIXED = 0x10
_MFD_CLOEXEC = 1
_GIL_FREE_COPY = 256 << 10  # A shorter copy is over before the GIL could change hands.

_loaded: list[Any] = []


def require_posix() -> None:
    if sys.platform == "win32":
        from .._errors import PoolError

        raise PoolError("glasspool runs on Linux and macOS. On Windows, use WSL or a container.")


def anonymous_file() -> int:
    """A file with no name, which the kernel frees when its last holder is gone."""
    fd = _memfd()
    return _temporary_file() if fd is None else fd


def shared_memory(size: int, reserve: bool = False) -> int:
    """Zeroed memory with no name. On macOS it can only be mapped: not resized, read or written.

    Touching a page for which there is no room is a bus error. So room is set aside at once if
    `reserve` asks for it, and always in a file system, which can fill up.
    """
    if (fd := _memfd()) is not None:
        return _sized(fd, size, reserve)
    try:
        return _sized(_posix_shared_memory(), size, reserve=True)
    except (OSError, ImportError):  # A sandbox forbids it, or /dev/shm is too small.
        return _sized(_temporary_file(), size, reserve=True)


def _sized(fd: int, size: int, reserve: bool) -> int:
    try:
        os.ftruncate(fd, size)
        if reserve and sys.platform == "linux":
            os.posix_fallocate(fd, 0, size)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _memfd() -> int | None:
    """None where there is no such call, or a sandbox refuses it."""
    if not LINUX:
        return None
    if hasattr(os, "memfd_create"):
        try:
            return os.memfd_create("glasspool")
        except OSError:
            return None
    # Builds for an old glibc, such as conda-forge's, lack the function but not the call.
    create = getattr(libc(), "memfd_create", None)
    fd = int(create(b"glasspool", _MFD_CLOEXEC)) if create else -1
    return fd if fd >= 0 else None


def _posix_shared_memory() -> int:
    """Unlike a temporary file, this is never written to a disk."""
    # What multiprocessing.shared_memory uses. That module would start a tracker process.
    import _posixshmem  # type: ignore[import-not-found]

    name = f"/glasspool-{os.urandom(8).hex()}"  # macOS allows 31 characters.
    fd: int = _posixshmem.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    _posixshmem.shm_unlink(name)
    return fd


def _temporary_file() -> int:
    import tempfile

    with tempfile.TemporaryFile(buffering=0) as file:
        return os.dup(file.fileno())


def reopen_both_ways(pipe_end: int) -> int | None:
    """One descriptor that both reads and writes a pipe, or None where that cannot be had."""
    try:
        return os.open(f"/proc/self/fd/{pipe_end}", os.O_RDWR) if LINUX else None
    except OSError:
        return None


def map_shared(fd: int, size: int, populate: bool = False) -> mmap.mmap:
    """Map a file, which may then be closed.

    Python's own mapping of a file keeps a descriptor open, and on macOS flushes the disk with the
    GIL held. So Python maps anonymous memory, and the file is put in its place.
    """
    import mmap

    flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if populate else 0)
    try:
        import ctypes

        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except (ImportError, OSError):  # No ctypes, or more than private memory is allowed to be.
        return mmap.mmap(fd, size, flags)
    address, call = _address(memoryview(memory)), libc().mmap
    call.restype = ctypes.c_void_p
    access = mmap.PROT_READ | mmap.PROT_WRITE
    place, length, offset = ctypes.c_void_p(address), ctypes.c_size_t(size), ctypes.c_long(0)
    if call(place, length, access, flags | _MAP_FIXED, fd, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


def libc() -> Any:
    if not _loaded:
        import ctypes

        _loaded.append(ctypes.CDLL(None, use_errno=True))
    return _loaded[0]


def prefer_huge_pages(view: memoryview) -> None:
    """Advise on memory about to be filled: faulting in small pages costs more than the copy."""
    if LINUX and len(view) >= 2 * HUGE_PAGE:
        import ctypes

        address = _address(view)
        skip = -address % HUGE_PAGE
        length = (len(view) - skip) // HUGE_PAGE * HUGE_PAGE
        madvise = ctypes.pythonapi.madvise
        madvise(ctypes.c_void_p(address + skip), ctypes.c_size_t(length), _MADV_HUGEPAGE)


def copy(source: memoryview, target: memoryview) -> None:
    """Fill `target` from `source`, which is as long. A long copy releases the GIL."""
    if len(source) < _GIL_FREE_COPY or len(source) != len(target):
        target[:] = source  # This also refuses unequal lengths.
    else:
        import ctypes

        ctypes.memmove(_address(target), _address(source), len(source))


def _address(view: memoryview) -> int:
    """Through the C API, since ctypes itself gives no address for read-only memory."""
    import ctypes

    buffer = (ctypes.c_void_p * 16)()  # Room for a Py_buffer, which starts with the address.
    ctypes.pythonapi["PyObject_GetBuffer"](ctypes.py_object(view), buffer, 0)
    address = buffer[0] or 0
    ctypes.pythonapi["PyBuffer_Release"](buffer)
    return address


def flush_all_output() -> None:
    """Python's standard streams, and every stream of the C library."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:
            continue
    try:
        libc().fflush(None)
    except ImportError:
        return


def usable_cpus(root: str = "/") -> float:
    """CPUs that this process may use, by affinity and cgroup quota."""
    if sys.platform == "linux" and LINUX:
        return min([len(os.sched_getaffinity(0)), *_cgroup_quotas(root)])
    return os.cpu_count() or 1


def _cgroup_quotas(root: str) -> list[float]:
    def read(*parts: str) -> str:
        try:
            with open(os.path.join(root, *parts), "rb", buffering=0) as file:
                return os.fsdecode(file.read())
        except OSError:
            return ""

    quotas = []
    for line in read("proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mounts, files = {""}, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts, files = {"cpu", controllers}, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # Ancestors limit us too, and a container sees its own group at the top of the mount.
        names = [name for name in path.split("/") if name]
        levels = [names[:depth] for depth in range(len(names) + 1)]
        for folder in [("sys/fs/cgroup", mount, *level) for mount in mounts for level in levels]:
            words = " ".join(read(*folder, name) for name in files).split()
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
    return quotas
