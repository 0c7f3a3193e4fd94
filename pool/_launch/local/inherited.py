"""What workers take from this process: its directory, environment and umask."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field

from ..._platform.directory import working_directory
from ..launcher import WorkerSpec


@dataclass(frozen=True)
class PinnedSpec(WorkerSpec):
    """Also holds the state of the pool's process at one moment, so that all workers start alike."""

    directory: bytes | None = None
    environ: dict[str, str] = field(default_factory=dict, repr=False)
    umask: int = -1


def pin_inherited(spec: WorkerSpec) -> PinnedSpec:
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
