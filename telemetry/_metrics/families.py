"""The metrics' names, types and labels, made once for each registry.

They are ordinary metric objects, since nothing else works with `PROMETHEUS_MULTIPROC_DIR`.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from .._prometheus import keeps_numbers_in_files

BUCKETS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0),
)
MEMORY_BUCKETS = tuple(float(1 << power) for power in range(24, 36))  # 16 MiB to 32 GiB.

lock = threading.RLock()
_by_registry: weakref.WeakKeyDictionary[CollectorRegistry, Families] = weakref.WeakKeyDictionary()


class Families:
    def __init__(self, registry: CollectorRegistry, buckets: tuple[float, ...]) -> None:
        self.buckets = buckets
        self.hooks: weakref.WeakSet[Any] = weakref.WeakSet()  # The `Metrics` of started pools.
        # Registered before the metrics, so that a scrape calls `collect` before it reads them.
        registry.register(self)

        def make(kind: Any, name: str, text: str, *labels: str, **extra: Any) -> Any:
            return kind(f"glasspool_{name}", text, ["pool", *labels], registry=registry, **extra)

        def gauge(name: str, mode: str, text: str, *labels: str) -> Any:
            return make(Gauge, name, text, *labels, multiprocess_mode=f"live{mode}")

        counter, histogram = partial(make, Counter), partial(make, Histogram, buckets=buckets)
        self.tasks = counter("tasks_total", "Submissions, by how they ended.", "outcome")
        self.rejections = counter("rejections_total", "Refused tasks.", "reason")
        self.failures = counter("task_failures_total", "Failed tasks, by name.", "task", "outcome")
        self.duration = histogram("task_duration_seconds", "Run time of tasks.", "task")
        self.cpu = counter("task_cpu_seconds_total", "CPU time that workers spent on tasks.")
        self.cpu_by_task = counter("task_cpu_usage_seconds_total", "CPU time, by name.", "task")
        self.peak_memory = histogram(
            "task_peak_memory_bytes", "A worker's peak in a task.", "task", buckets=MEMORY_BUCKETS
        )
        self.wait = histogram("queue_wait_seconds", "Time until a task started or gave up.")
        self.startup = histogram("worker_startup_seconds", "Time from spawn to ready.")
        self.crashes = counter("worker_crashes_total", "Unplanned deaths.", "cause", "signal")
        self.exits = counter("worker_exits_total", "Workers that the pool ended.", "reason")
        self.respawns = counter("worker_respawns_total", "Replacements that became ready.")
        self.listener_errors = counter("listener_errors_total", "Exceptions from listeners.")
        self.dropped = counter("telemetry_dropped_total", "Items dropped at a limit.", "kind")
        self.workers = gauge("workers", "sum", "Workers, by state.", "state")
        self.target = gauge("workers_target", "sum", "Workers that the pool wants now.")
        self.depth = gauge("queue_depth", "sum", "Tasks waiting to start.")
        self.capacity = gauge("queue_capacity", "sum", "Tasks that may wait.")
        self.utilization = gauge("queue_utilization_ratio", "max", "Fullest queue's filled share.")
        self.memory = gauge("worker_memory_max_bytes", "max", "Own memory of the largest worker.")
        self.memory_limit = gauge("worker_memory_limit_bytes", "min", "A worker's memory limit.")
        self.shared = gauge("shared_memory_bytes", "sum", "Shared memory kept for large messages.")
        self.oldest = gauge(
            "oldest_task_start_time_seconds", "min", "Unix time at which the oldest task started."
        )
        self.oldest_queued = gauge(
            "oldest_queued_task_submit_time_seconds",
            "min",
            "Unix time at which the oldest waiting task was submitted.",
        )

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> list[Any]:
        with lock:
            for hook in list(self.hooks):
                hook.refresh()
        return []


def shared_folder() -> str | None:
    """Where server processes keep their metrics, if they do. Raises if they would be lost."""
    # prometheus-client reads both spellings.
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR", os.environ.get("prometheus_multiproc_dir"))  # noqa: SIM112
    if folder is None:
        return None
    if not os.path.isdir(folder):
        raise ValueError(f"PROMETHEUS_MULTIPROC_DIR is {folder!r}, which is not a directory")
    if not keeps_numbers_in_files():
        raise ValueError(
            "PROMETHEUS_MULTIPROC_DIR was set after prometheus_client was imported, which is too "
            "late for it to act. Set it in the environment that starts the server."
        )
    return folder


def _check_buckets(buckets: Sequence[float]) -> tuple[float, ...]:
    with contextlib.suppress(TypeError):
        bounds = [bound for bound in buckets if bound != float("inf")]
        if bounds and all(low < high for low, high in pairwise([0, *bounds])):
            return tuple(map(float, bounds))
    raise ValueError(f"buckets must be rising seconds above 0, not {buckets!r}")


def _has_been_emptied(registry: CollectorRegistry) -> bool:
    """Test suites often unregister everything. A registry refuses a name that it still has."""
    probe = Counter("glasspool_tasks_total", "", ["pool"], registry=None)
    try:
        registry.register(probe)
    except ValueError:
        return False
    registry.unregister(probe)
    return True


def families_of(registry: CollectorRegistry, buckets: Sequence[float] | None) -> Families:
    shared_folder()
    bounds = BUCKETS if buckets is None else _check_buckets(buckets)
    with lock:
        if registry not in _by_registry or _has_been_emptied(registry):
            _by_registry[registry] = Families(registry, bounds)
        families = _by_registry[registry]
    if buckets is not None and bounds != families.buckets:
        raise ValueError("buckets differ from those of a pool already in this registry")
    return families


def refresh_all() -> None:
    with lock:
        for families in list(_by_registry.values()):
            families.collect()
