"""The limits that a pool's options set."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from .._values.timing import NEVER


def default_backoff(consecutive_crashes: int) -> float:
    return (
        0.0 if consecutive_crashes <= 1 else min(0.2 * 2.0 ** min(consecutive_crashes - 2, 6), 10)
    )


@dataclass(frozen=True)
class Rules:
    """What the scheduler decides by. A limit that is not set is infinite."""

    name: str = "default"
    size: int = 1
    min_size: int = 1
    concurrency: int = 1
    timeout: float = NEVER
    kill_timeout: float = 0.5
    kill_on_cancel: bool = True
    max_queue: float = 1024
    max_queue_wait: float = NEVER
    fair_by: str | None = None
    max_restarts: int = 5
    backoff: Callable[[int], float] = field(default=default_backoff)
    start_timeout: float = 60.0
    max_tasks_per_worker: float = NEVER
    idle_timeout: float = 60.0
    hand_ahead: bool = False
