"""What workers take from this process: its directory, environment and umask."""

from __future__ import annotations

import contextlib
import functools
import os
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field

from ..launcher import WorkerSpec

_PATH_MAX = 4096


@dataclass(frozen=True)
class PinnedSpec(WorkerSpec):
    """Also holds the state of the pool's process at one moment, so that all workers start alike."""

    directory: bytes | None = None
    environ: dict[str, str] = field(default_factory=dict, repr=False)
    umask: int = -1


def pin_inherited(spec: WorkerSpec) -> PinnedSpec:
    if isinstance(spec, PinnedSpec):
        return spec
    return PinnedSpec(
        **vars(spec), directory=working_directory(), environ=dict(os.environ), umask=_umask()
    )


def _umask() -> int:
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    # Reading it means setting it. A file that another thread creates meanwhile stays private.
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _getcwd() -> bytes | None:
    try:
        return os.getcwdb()
    except OSError:
        return None


def _directory_reader() -> Callable[[], bytes | None]:
    """It runs for every task, and os.getcwd() gives up the GIL, which a busy thread keeps 5 ms."""
    if os.name != "posix" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return _getcwd
    try:
        import ctypes

        getcwd = ctypes.PyDLL(None).getcwd
    except (ImportError, OSError):
        return _getcwd
    getcwd.restype = ctypes.c_char_p
    buffer = ctypes.create_string_buffer(_PATH_MAX)
    return functools.partial(getcwd, ctypes.byref(buffer), ctypes.c_size_t(_PATH_MAX))


# Gives None if the directory has been deleted.
working_directory = _directory_reader()
