"""What workers take from this process: its directory, environment and umask."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sysconfig
from dataclasses import dataclass, field

from ._launcher import WorkerSpec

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


if os.name == "posix" and not sysconfig.get_config_var("Py_GIL_DISABLED"):
    # This runs for every task. os.getcwd() gives up the GIL, which a busy thread keeps for 5 ms.
    _getcwd = ctypes.PyDLL(None).getcwd
    _getcwd.restype = ctypes.c_char_p
    _arguments = ctypes.byref(ctypes.create_string_buffer(_PATH_MAX)), ctypes.c_size_t(_PATH_MAX)

    def working_directory() -> bytes | None:
        """None if it has been deleted."""
        directory: bytes | None = _getcwd(*_arguments)
        return directory

else:

    def working_directory() -> bytes | None:
        try:
            return os.getcwdb()
        except OSError:
            return None
