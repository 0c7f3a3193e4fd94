"""Logs the work that was lost when a worker did not finish its planned exit."""

from __future__ import annotations

import logging
from time import monotonic

from .._values.death import Death

# An exit that is younger, and has no work to show, was only overtaken by the pool's destruction.
_QUICK_EXIT = 1.0

_log = logging.getLogger("glasspool")


class ExitReport:
    def __init__(self) -> None:
        self._began: float | None = None
        self._running = ""

    def update(self, body: bytes) -> None:
        """Take an EXITING frame."""
        self._began = self._began or monotonic()
        self._running = body.decode(errors="replace")

    def log(self, pool: str, pid: int | None, death: Death) -> None:
        if self._began is None or death.signal is None:
            return
        seconds = monotonic() - self._began
        if self._running or seconds >= _QUICK_EXIT:
            _log.warning(
                "Worker %s of pool %r was ended by %s after %.1f s of its exit, so some work or "
                "buffered output may be lost. Wait for such work in the task that starts it, or "
                "give it to a daemon thread if it may be dropped. Still running:\n%s",
                pid,
                pool,
                death.signal,
                seconds,
                self._running or "Code that holds the GIL, or an object's finalizer.",
            )
