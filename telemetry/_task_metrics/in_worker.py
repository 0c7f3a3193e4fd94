"""In a worker, sends each increment and observation as it is made, so that a kill loses none."""

import pickle
from collections.abc import Callable
from typing import Any

from ...hooks import WorkerView
from .._prometheus import definition_of, label_values_of, watch_sums

_worker: WorkerView | None = None


def forward(worker: WorkerView | None) -> None:
    """None stops it."""
    global _worker
    _worker = worker


def _sender_for(series: Any) -> Callable[[float], None] | None:
    metric = definition_of(series)
    # The metrics of a task's own pool would be added to those of the parent's.
    if metric is None or metric.name.startswith("glasspool_"):
        return None
    key = pickle.dumps((tuple(metric), label_values_of(series)), 5)

    def send(amount: float) -> None:
        if worker := _worker:
            worker.send((key, float(amount)))

    return send


watch_sums(_sender_for)
