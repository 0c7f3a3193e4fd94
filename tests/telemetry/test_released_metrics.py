"""Queries that were written for 0.1.0 give the same answers. This file also passes on 0.1.0."""

import os
import time
from contextlib import suppress
from math import inf

import anyio
import pytest

from glasspool import Pool, PoolError
from glasspool.telemetry import instrument

pytestmark = pytest.mark.anyio

# Each metric's type, and its labels besides `pool`. A new label would change every unsummed answer.
RELEASED = {
    "tasks": "counter outcome",
    "rejections": "counter reason",
    "task_failures": "counter outcome task",
    "task_duration_seconds": "histogram le task",
    "task_cpu_seconds": "counter",
    "queue_wait_seconds": "histogram le",
    "worker_startup_seconds": "histogram le",
    "worker_crashes": "counter cause signal",
    "worker_exits": "counter reason",
    "worker_respawns": "counter",
    "listener_errors": "counter",
    "telemetry_dropped": "counter kind",
    "workers": "gauge state",
    "workers_target": "gauge",
    "queue_depth": "gauge",
    "queue_capacity": "gauge",
    "queue_utilization_ratio": "gauge",
    "worker_memory_max_bytes": "gauge",
    "worker_memory_limit_bytes": "gauge",
    "shared_memory_bytes": "gauge",
    "oldest_task_start_time_seconds": "gauge",
}
BOUNDS = (
    "0.0001 0.00025 0.0005 0.001 0.0025 0.005 0.01 0.025 0.05 0.1 0.25 0.5 "
    "1.0 2.5 5.0 10.0 30.0 60.0 180.0 600.0 +Inf"
)
BURN = "import time\nend = time.process_time() + 0.1\nwhile time.process_time() < end: pass"


def nonzero(counts):
    return {key: count for key, count in counts.items() if count}


async def test_released_metrics_keep_their_types_labels_and_values(registry, scrape):
    pool = Pool(size=1, max_queue=1, kill_timeout=0.01, name="images")
    instrument(pool, registry=registry)
    async with pool:
        await pool.ready()
        await pool.run(exec, BURN, {})
        with suppress(ValueError):
            await pool.run(int, "x")
        with suppress(PoolError):
            await pool.run(os._exit, 3)
        with suppress(PoolError):
            await pool.run(time.sleep, 60, timeout=0.01)
        await pool.run(abs, 1)
        async with anyio.create_task_group() as group:
            for _ in range(2):
                group.start_soon(pool.run, time.sleep, 60)
            await anyio.wait_all_tasks_blocked()
            with suppress(PoolError):
                await pool.run(abs, 1)
            now, families = scrape(), list(registry.collect())
            group.cancel_scope.cancel()
        await pool.destroy()

    found = {}
    for family in families:
        labels = {label for sample in family.samples for label in sample.labels}
        found[family.name.removeprefix("glasspool_")] = " ".join(
            [family.type, *sorted(labels ^ {"pool"})]
        )
    assert {name: found.get(name) for name in RELEASED} == RELEASED
    for histogram in "task_duration", "queue_wait", "worker_startup":
        assert now.by("le", f"{histogram}_seconds_bucket").keys() == set(BOUNDS.split())

    failures = {"error": 1, "timeout": 1, "crash": 1, "rejected": 1}
    assert now.by("outcome", "tasks_total") == {"ok": 2, "cancelled": 0, **failures}
    assert now.by("outcome", "task_failures_total") == failures
    assert now("task_failures_total", task="time.sleep", outcome="timeout") == 1
    assert now.by("reason", "rejections_total") == {"queue-depth": 1, "queue-wait": 0}
    assert now("task_duration_seconds_count") == now("queue_wait_seconds_count") == 5
    assert 0.1 <= now("task_cpu_seconds_total") < 0.2
    assert nonzero(now.by("cause", "worker_crashes_total")) == {"exit": 1}
    assert nonzero(now.by("reason", "worker_exits_total")) == {"timeout": 1}
    assert (now("worker_respawns_total"), now("worker_startup_seconds_count")) == (2, 3)
    assert now("listener_errors_total") == now("telemetry_dropped_total") == 0
    assert nonzero(now.by("state", "workers")) == {"busy": 1}
    for gauge in "workers_target", "queue_depth", "queue_capacity", "queue_utilization_ratio":
        assert now(gauge) == 1
    assert 0 < now("worker_memory_max_bytes") < now("worker_memory_limit_bytes") == inf
    assert now("shared_memory_bytes") == 0
    assert now("oldest_task_start_time_seconds") == pytest.approx(time.time(), abs=60)
