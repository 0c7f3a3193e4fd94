"""The live page's timeline: what ran on each worker, and when workers came and went."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from math import inf
from typing import Any

from ...events import Outcome
from .._shared import labels_text
from .incidents import clip

MAX_MARKS = 120
MAX_LABELS_TEXT = 160


def short_labels(labels: Mapping[str, str]) -> str:
    return clip(labels_text(labels), MAX_LABELS_TEXT)


@dataclass(slots=True)
class _Bar:
    """One task, or several that were too small to draw apart. A mix of names has no `task`."""

    id: int
    start: float
    end: float
    full_at: float
    task: str | None
    outcome: Outcome
    busy: float
    failed: int
    labels: str  # Empty for several tasks.
    together: int  # The size of its first task's batch.
    count: int = 1


class Lane:
    """One worker's row. Tasks shorter than `grain` share bars, so the row always covers `span`."""

    def __init__(self, span: float, grain: float, rows: int) -> None:
        self._grain = grain
        self._bars: deque[_Bar] = deque(maxlen=int(2 * rows * span / grain))
        self._marks: deque[dict[str, Any]] = deque(maxlen=MAX_MARKS)
        self._open: _Bar | None = None
        self._ids = 0

    def add(
        self,
        now: float,
        task: str,
        outcome: Outcome,
        duration: float,
        labels: Mapping[str, str],
        batch_size: int | None = None,
    ) -> None:
        """The items of a batch share a bar, and each `duration` is a share of it."""
        bar, together = self._open, batch_size or 1
        length = duration * together
        if (
            bar is not None
            and now < bar.full_at
            and (length < self._grain or bar.count < together == bar.together)
        ):
            bar.end = now
            bar.count += 1
            bar.labels = ""
            bar.busy += duration
            if task != bar.task:
                bar.task = None
            if outcome != "ok":
                bar.failed += 1
                bar.outcome = outcome
            return
        self._ids += 1
        start, failed = now - length, int(outcome != "ok")
        bar = _Bar(
            self._ids,
            start,
            now,
            now + self._grain,
            task,
            outcome,
            duration,
            failed,
            short_labels(labels),
            together,
        )
        self._bars.append(bar)
        self._open = bar if length < self._grain or together > 1 else None

    def mark(self, now: float, kind: str, detail: str, took: float = 0) -> None:
        self._ids += 1
        self._marks.append(
            {"id": self._ids, "at": now, "kind": kind, "detail": detail, "took": took}
        )
        self._open = None

    @property
    def changed_at(self) -> float:
        ended = self._bars[-1].end if self._bars else -inf
        return max(ended, self._marks[-1]["at"] if self._marks else -inf)

    def report(self, since: float) -> dict[str, Any]:
        """What has changed. Bars are many, so they travel as rows: ends in ms, `busy` in µs."""
        bars = [
            (
                bar.id,
                int(bar.start * 1000),
                int(bar.end * 1000),
                bar.task,
                bar.outcome,
                bar.count,
                bar.failed,
                int(bar.busy * 1e6),
                bar.labels,
            )
            for bar in takewhile(lambda bar: bar.end >= since, reversed(self._bars))
        ]
        return {"bars": bars[::-1], "marks": [mark for mark in self._marks if mark["at"] >= since]}
