"""The peak of the worker's own memory, from the kernel's high-water mark."""

from __future__ import annotations

import os
import resource
from time import monotonic

from .._platform import processes, system

_NOISE = 1 << 20
_SLOW_SHARE = 0.005  # Of the time, for a measurement that can take milliseconds.


class Rationed:
    """Spaces out a slow measurement. Ask `is_due`, measure, and then call `done`."""

    _due = _began = 0.0

    def is_due(self) -> bool:
        self._began = monotonic()
        return self._began >= self._due

    def done(self) -> None:
        self._due = self._began + (monotonic() - self._began) / _SLOW_SHARE


class PeakMemory:
    """Its files stay open, since each call on a file gives the GIL to a busy neighbour."""

    def __init__(self) -> None:
        self.inherited = 0  # The size of the preloading template that this is a fork of.
        self.is_stale = False  # Whether the mark may be above the present size.
        self.can_reset = False
        self.shared = 0  # Resident bytes of files and shared memory, as last measured.
        self.still_inherited = 0  # Bytes still shared with the template, as last measured.
        self._old_mark = 0  # Just after the last reset.
        self._sizes = self._resetter = -1
        self._exact = Rationed()

    def open(self) -> None:
        """Call once the worker is ready for tasks."""
        try:
            if system.LINUX:
                self._sizes = os.open("/proc/self/statm", os.O_RDONLY)
                self._resetter = os.open("/proc/self/clear_refs", os.O_WRONLY)
        except OSError:
            pass  # Some sandboxes lack them.
        self.still_inherited = self.inherited
        self.reset()
        self._read_sizes()

    def reset(self) -> None:
        self.is_stale = False
        try:
            os.write(self._resetter, b"5")
            self.can_reset = True
        except OSError:
            self.can_reset = False
        self._old_mark = _mark()

    def has_risen(self) -> bool:
        return _mark() > self._old_mark + _NOISE

    def peak(self) -> int | None:
        """Since the last `reset`, or None if an older and higher peak hides it."""
        if (mark := _mark()) <= self._old_mark and not self.can_reset:
            return None
        resident = self._read_sizes()
        if self.inherited and self._exact.is_due():
            self.still_inherited = processes.still_shared(os.getpid(), self.inherited)
            self._exact.done()
        return max(max(mark, resident) - self.shared - self.still_inherited, 0)

    def _read_sizes(self) -> int:
        try:
            _, resident, shared = map(int, os.pread(self._sizes, 128, 0).split()[:3])
        except (OSError, ValueError):
            return 0
        self.shared = shared * resource.getpagesize()
        return resident * resource.getpagesize()


def _mark() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * processes.MAXRSS_UNIT


memory = PeakMemory()
