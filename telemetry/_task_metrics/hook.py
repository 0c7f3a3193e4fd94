"""Adds what tasks count and observe to this process's metrics."""

import functools
import pickle
from typing import Any

from prometheus_client import CollectorRegistry

from ...hooks import Hook
from .._metrics.families import shared_folder
from .._prometheus import Definition
from .._shared import Shared
from .stores import Labels, add_to_files, add_to_registries


class TaskMetrics(Hook):
    worker_module = __package__
    needs_caller_context = False

    def __init__(self, shared: Shared) -> None:
        self._hooks = shared.hooks
        self._uses_files = shared_folder() is not None

    def received(self, task: str | None, task_id: int | None, record: Any) -> None:
        key, amount = record
        metric, labels = _read_key(key)
        if self._uses_files:
            add_to_files(metric, labels, amount)
        else:
            registries = [each for each in [*self._hooks] if isinstance(each, CollectorRegistry)]
            add_to_registries(registries, metric, labels, amount)


@functools.lru_cache(4096)
def _read_key(key: bytes) -> tuple[Definition, Labels]:
    fields, labels = pickle.loads(key)
    return Definition(*fields), labels
