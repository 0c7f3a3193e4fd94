"""What a launcher reports, and the scheduler is told, when a worker is gone."""

from __future__ import annotations

import signal
from dataclasses import dataclass

from ..events import CrashCause


@dataclass(frozen=True)
class Death:
    """How a worker ended. `detail` is a clause that explains `cause`."""

    cause: CrashCause
    exit_code: int | None = None
    signal: str | None = None
    stack: str | None = None
    detail: str | None = None
    final: bool = False  # No retry can mend it, and `detail` says what will.
    blameless: bool = False  # It was lost with the process that started it.


def from_exit_code(code: int) -> Death:
    """A negative code is the number of a signal."""
    if code >= 0:
        return Death("exit", exit_code=code)
    try:
        return Death("signal", signal=signal.Signals(-code).name)
    except ValueError:
        return Death("signal", signal=f"SIG{-code}")


def over_memory_limit(used: int, limit: int) -> Death:
    detail = f"it used {used:,} bytes, which is over memory_limit={limit:,}"
    return Death("memory-limit", signal="SIGKILL", detail=detail)
