"""The live page's table of tasks: wait, run time, CPU and memory over the last minute."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from ...events import TaskFinished

PERIOD = 10.0
PERIODS = 6
QUANTILES = (0.5, 0.95, 0.99)

# From 1 µs to 19 hours, in steps of 9%.
_STEP = 2 ** (1 / 8)
_BOUNDS = [1e-6 * _STEP**n for n in range(289)]

_Histogram = defaultdict[int, int]


class Tally:
    """One task name in one period."""

    def __init__(self) -> None:
        self.failed = 0
        self.wait: _Histogram = defaultdict(int)
        self.run: _Histogram = defaultdict(int)
        self.cpu = 0.0
        self.cpu_count = 0  # The tasks whose CPU time is known.
        self.memory = 0  # The highest peak.

    def observe(self, event: TaskFinished, failed: bool) -> None:
        self.failed += failed
        self.wait[bisect_left(_BOUNDS, event.wait)] += 1
        self.run[bisect_left(_BOUNDS, event.duration)] += 1
        if event.cpu is not None:
            self.cpu += event.cpu
            self.cpu_count += 1
        if event.memory is not None and event.memory > self.memory:
            self.memory = event.memory


def _merge(histograms: Iterable[_Histogram]) -> _Histogram:
    merged: _Histogram = defaultdict(int)
    for histogram in histograms:
        for bucket, count in histogram.items():
            merged[bucket] += count
    return merged


def _middle(bucket: int) -> float:
    """To two digits, which is all that a bucket can tell."""
    return bucket and float(f"{1e-6 * _STEP ** (bucket - 0.5):.2g}")


def _quantiles(histogram: _Histogram) -> list[float] | None:
    if not histogram:
        return None
    buckets = sorted(histogram)
    ranks = list(accumulate(histogram[bucket] for bucket in buckets))
    return [_middle(buckets[bisect_left(ranks, q * ranks[-1])]) for q in QUANTILES]


def _mean_cpu(tallies: list[Tally]) -> float | None:
    count = sum(tally.cpu_count for tally in tallies)
    return sum(tally.cpu for tally in tallies) / count if count else None


class Timings:
    def __init__(self) -> None:
        self._periods: deque[tuple[float, defaultdict[str, Tally]]] = deque(maxlen=PERIODS + 1)

    def period(self, now: float) -> defaultdict[str, Tally]:
        """The tallies, by task name, to add to at this time."""
        start = now - now % PERIOD
        if not self._periods or self._periods[-1][0] != start:
            self._periods.append((start, defaultdict(Tally)))
        return self._periods[-1][1]

    def report(self, now: float) -> dict[str, Any]:
        by_task: defaultdict[str, list[Tally]] = defaultdict(list)
        for start, period in self._periods:
            if start + PERIOD > now - PERIOD * PERIODS:
                for task, tally in period.items():
                    by_task[task].append(tally)
        waits = {task: _merge(t.wait for t in tallies) for task, tallies in by_task.items()}
        tasks = [
            {
                "name": task,
                "count": sum(waits[task].values()),
                "failed": sum(tally.failed for tally in tallies),
                "wait": _quantiles(waits[task]),
                "run": _quantiles(_merge(tally.run for tally in tallies)),
                "cpu": _mean_cpu(tallies),
                "memory": max(tally.memory for tally in tallies) or None,
            }
            for task, tallies in by_task.items()
        ]
        return {"tasks": tasks, "wait": _quantiles(_merge(waits.values()))}
