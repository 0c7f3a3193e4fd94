"""Where running tasks are now. Workers are asked only while someone has the page in view."""

from collections.abc import Callable
from functools import partial
from math import inf

from ...hooks import PoolView
from .incidents import MAX_STACK, clip

INTERVAL = 1.0  # Seconds between requests, however many viewers there are.
MIN_RUNNING = 0.5  # A shorter task would end before anyone could read its line.
MAX_TASKS = 32


class Stacks:
    def __init__(self, pool: PoolView, clock: Callable[[], float]) -> None:
        self._pool, self._clock = pool, clock
        self._asked_at = -inf
        self._latest: dict[int, tuple[float, str]] = {}  # When it came, and the stack, by task id.

    def refresh(self) -> None:
        if (now := self._clock()) < self._asked_at + INTERVAL:
            return
        self._asked_at = now
        running = [task for worker in self._pool.stats().workers for task in worker.tasks]
        running.sort(key=lambda task: task.running_for, reverse=True)
        ids = [task.id for task in running[:MAX_TASKS] if task.running_for >= MIN_RUNNING]
        self._latest = {id_: each for id_, each in self._latest.copy().items() if id_ in ids}
        for task_id in ids:
            self._pool.request_stack(task_id, partial(self._received, task_id))

    def _received(self, task_id: int, stack: str | None) -> None:
        if stack:
            self._latest[task_id] = self._clock(), clip(stack, MAX_STACK)

    def report(self, since: float) -> dict[str, str]:
        """Leaves out old stacks, which an earlier viewer asked for."""
        since = max(since, self._clock() - 2 * INTERVAL)
        return {str(id_): stack for id_, (at, stack) in self._latest.copy().items() if at >= since}
