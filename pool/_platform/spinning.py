"""Waits for a few microseconds without sleeping, since being woken costs more than a tiny task."""

from __future__ import annotations

from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SPIN_TIME = 60e-6
_MAX_SKIPPED = 256


class Spinner:
    """Spins only while that pays: each spin in vain doubles the number of waits that are skipped.

    So it all but stops when work comes slowly, or when the other side has no CPU to run on.
    """

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._backoff = self._to_skip = 0

    def is_due(self) -> bool:
        """Ask once for each wait. If it is true, call `spin`."""
        if self._to_skip:
            self._to_skip -= 1
            return False
        return True

    def spin(self, is_ready: Callable[[], object]) -> None:
        """Call `is_ready` until it is true, for at most `SPIN_TIME`."""
        clock = self._clock
        deadline = clock() + SPIN_TIME
        while True:
            ready = is_ready()
            if clock() > deadline:
                self._to_skip = self._backoff
                self._backoff = min(2 * self._backoff + 1, _MAX_SKIPPED)
                return
            if ready:
                self._backoff //= 2
                return
