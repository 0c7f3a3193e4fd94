"""The profile that viewers of the live page share."""

import threading
from collections import Counter
from collections.abc import Callable
from math import inf
from typing import Any

from ... import Profile
from ...hooks import PoolView

SECONDS = 5.0
INTERVAL = 30.0  # From one start to the next, so that viewers cannot keep a pool profiling.
MAX_TEXT = 300_000


def _shorten(folded: str) -> str:
    """Keeps the longest-running stacks. The time of the others stays with their tasks."""
    lines = [line.rpartition(" ") for line in folded.split("\n") if line]
    kept: Counter[str] = Counter()
    room = MAX_TEXT
    for stack, _, time in sorted(lines, key=lambda line: -int(line[2])):
        room -= len(stack)
        kept[stack if room >= 0 else f"{stack.partition(';')[0]};(rarer stacks)"] += int(time)
    return "".join(f"{stack} {time}\n" for stack, time in kept.items())


class Profiles:
    def __init__(self, pool: PoolView, clock: Callable[[], float]) -> None:
        self._pool, self._clock = pool, clock
        self._lock = threading.Lock()
        self._started_at = -inf
        self._latest: tuple[float, str] | None = None  # When it ended, and its folded stacks.

    def start(self) -> None:
        """Does nothing if the last one is too recent."""
        with self._lock:
            if (now := self._clock()) < self._started_at + INTERVAL:
                return
            self._started_at = now
        self._pool.request_profile(SECONDS, self._received)

    def _received(self, profile: Profile) -> None:
        folded = _shorten(profile.folded())
        with self._lock:
            self._latest = self._clock(), folded

    def report(self, since: float) -> dict[str, Any]:
        with self._lock:
            next_in = max(self._started_at + INTERVAL - self._clock(), 0)
            at, folded = self._latest or (-inf, None)
            return {
                "seconds": SECONDS,
                "running": next_in > 0 and at < self._started_at,
                "next_in": next_in,
                "news": {"at": at, "folded": folded} if at >= since and self._latest else None,
            }
