import functools
import os
import signal
import subprocess
import time
from math import inf

import pytest
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from glasspool import (
    Pool,
    QueueFullError,
    QueueWaitError,
    TaskTimeoutError,
    UnknownTaskError,
    WorkerCrashError,
)
from glasspool.telemetry import instrument
from support import tasks, telemetry_tasks
from support.calls import calls_to, until
from support.programs import ROOT, require
from support.recorder import Recorder
from support.scrapes import Scrape

pytestmark = pytest.mark.anyio

NO_WORKERS = dict.fromkeys(["starting", "idle", "busy", "restarting", "dead"], 0)


def nonzero(counts):
    return {key: count for key, count in counts.items() if count}


async def test_series_appear_at_zero_when_the_pool_starts(make_either, registry, scrape):
    target, pool = make_either(name="images")
    instrument(target, registry=registry)
    assert scrape().samples == []
    await pool.ready()
    now = scrape()
    outcomes = "ok", "error", "timeout", "crash", "cancelled", "rejected"
    assert now.by("outcome", "tasks_total") == dict.fromkeys(outcomes, 0)
    assert now.by("reason", "rejections_total") == {"queue-depth": 0, "queue-wait": 0}
    reasons = "timeout", "cancelled", "max-tasks", "idle", "moved", "restart", "resize", "close"
    assert now.by("reason", "worker_exits_total") == dict.fromkeys(reasons, 0)
    assert len(now.by("cause", "worker_crashes_total")) == 6
    assert now("worker_crashes_total", cause="signal", signal="SIGSEGV") == 0
    for name in ("worker_respawns", "listener_errors", "task_cpu_seconds", "telemetry_dropped"):
        assert now(f"{name}_total") == 0
    assert now("queue_wait_seconds_count") == 0
    assert now("worker_startup_seconds_count") == 1
    assert {sample.labels["pool"] for sample in now.samples} == {"images"}
    labels = {label for sample in now.samples for label in sample.labels}
    assert labels == {"pool", "outcome", "reason", "cause", "signal", "state", "kind", "le"}


async def test_each_outcome_is_counted_once(make_either, registry, scrape, tmp_path):
    target, pool = make_either(max_queue=0, kill_timeout=0.01)
    instrument(target, registry=registry)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        with pytest.raises(QueueFullError):
            await pool.run(tasks.add, 1, 2)
        held.gate.open()
        await held
    for _ in range(3):
        await pool.run(tasks.add, 1, 2)
    with pytest.raises(ValueError):
        await pool.run(tasks.fail)
    with pytest.raises(WorkerCrashError):
        await pool.run(tasks.segfault)
    with pytest.raises(TaskTimeoutError):
        await pool.run(time.sleep, 60, timeout=0.01)
    await until(lambda: pool.stats().restarts == 2)
    await pool.close()

    now = scrape()
    failures = {"error": 1, "timeout": 1, "crash": 1, "rejected": 1}
    assert now.by("outcome", "tasks_total") == {"ok": 4, "cancelled": 0, **failures}
    assert now.by("outcome", "task_failures_total") == failures
    assert now("task_failures_total", task="time.sleep", outcome="timeout") == 1
    assert nonzero(now.by("reason", "rejections_total")) == {"queue-depth": 1}
    assert now("task_duration_seconds_count", task="support.tasks.add") == 3
    assert now("task_duration_seconds_sum", task="time.sleep") >= 0.01
    assert now("task_duration_seconds_count") == now("queue_wait_seconds_count") == 7
    assert now("worker_crashes_total", cause="signal", signal="SIGSEGV") == 1
    assert nonzero(now.by("reason", "worker_exits_total")) == {"timeout": 1, "close": 1}
    assert (now("worker_respawns_total"), now("worker_startup_seconds_count")) == (2, 3)


async def test_crashes_are_labelled_by_cause_and_a_few_signals(make_pool, registry, scrape):
    instrument(pool := make_pool(), registry=registry)
    for call in (
        (os._exit, 3),
        *((signal.raise_signal, s) for s in (signal.SIGKILL, signal.SIGALRM)),
    ):
        with pytest.raises(WorkerCrashError):
            await pool.run(*call)
    found = [s.labels for s in scrape().find("worker_crashes_total") if s.value == 1]
    assert {(labels["cause"], labels["signal"]) for labels in found} == {
        ("exit", "none"),
        ("signal", "SIGKILL"),
        ("signal", "other"),
    }


async def test_queue_wait_includes_tasks_that_gave_up(make_pool, registry, scrape, tmp_path):
    instrument(pool := make_pool(max_queue_wait=0.05), registry=registry)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        with pytest.raises(QueueWaitError):
            await pool.run(tasks.add, 1, 2)
        now = scrape()
    assert nonzero(now.by("outcome", "tasks_total")) == {"rejected": 1}
    assert now("rejections_total", reason="queue-wait") == 1
    assert now("queue_wait_seconds_count") == 1
    assert now("queue_wait_seconds_sum") >= 0.05
    assert now("task_duration_seconds_count") == 0


async def test_a_cancelled_task_is_no_failure(make_pool, registry, scrape, tmp_path):
    instrument(pool := make_pool(), registry=registry)
    async with calls_to(pool, tmp_path) as calls:
        running, waiting = await calls.hold(), await calls.run(tasks.add, 1, 2)
        await waiting.cancel()
        await running.cancel()
    now = scrape()
    assert nonzero(now.by("outcome", "tasks_total")) == {"cancelled": 2}
    assert (now("queue_wait_seconds_count"), now("task_duration_seconds_count")) == (2, 1)
    assert now("task_failures_total") == 0


async def test_cpu_time_tells_work_from_waiting(make_pool, registry, scrape):
    instrument(pool := make_pool("support.telemetry_tasks"), registry=registry)
    await pool.run(time.sleep, 0.1)
    assert scrape()("task_cpu_seconds_total") < 0.05
    await pool.run(telemetry_tasks.burn, 0.05)
    assert scrape()("task_cpu_seconds_total") >= 0.05


async def test_gauges_follow_the_pool(make_either, registry, scrape, tmp_path):
    target, pool = make_either(max_queue=4, memory_limit=1 << 30)
    instrument(target, registry=registry)
    await pool.ready()
    now = scrape()
    assert now.by("state", "workers") == {**NO_WORKERS, "idle": 1}
    assert (now("workers_target"), now("queue_capacity"), now("queue_depth")) == (1, 4, 0)
    assert now("oldest_task_start_time_seconds") == inf
    assert 1 << 20 < now("worker_memory_max_bytes") < now("worker_memory_limit_bytes") == 1 << 30

    async with calls_to(pool, tmp_path) as calls:
        before = time.time()
        await calls.hold()
        await calls.run(tasks.add, 1, 2)
        await until(lambda: pool.stats().queued)
        now = scrape()
        assert now.by("state", "workers") == {**NO_WORKERS, "busy": 1}
        assert (now("queue_depth"), now("queue_utilization_ratio")) == (1, 0.25)
        assert before - 1 < now("oldest_task_start_time_seconds") < time.time()

    await pool.destroy()
    now = scrape()
    assert now.by("state", "workers") == NO_WORKERS
    assert now("workers_target") == now("queue_depth") == now("worker_memory_max_bytes") == 0


async def test_shared_memory_is_reported_until_it_is_given_back(make_pool, registry, scrape):
    instrument(pool := make_pool(), registry=registry)
    await pool.run(tasks.echo, bytes(1 << 20))
    assert scrape()("shared_memory_bytes") >= 1 << 20
    await pool.close()
    assert scrape()("shared_memory_bytes") == 0


async def test_an_unbounded_pool_that_shrank_to_nothing_wants_no_worker(
    make_pool, registry, scrape
):
    pool = make_pool(min_size=0, idle_timeout=0.01, max_queue=None)
    events = Recorder(pool)
    instrument(pool, registry=registry)
    await pool.run(tasks.add, 1, 2)
    await events.wait("worker:exit", reason="idle")
    now = scrape()
    assert now("workers_target") == now("workers") == now("queue_utilization_ratio") == 0
    assert now("queue_capacity") == now("worker_memory_limit_bytes") == inf


async def test_a_dead_slot_is_below_the_target(make_pool, registry, scrape):
    instrument(pool := make_pool(initializer=tasks.fail, max_restarts=1), registry=registry)
    with pytest.raises(WorkerCrashError):
        await pool.ready()
    now = scrape()
    assert (now("workers", state="dead"), now("workers_target")) == (1, 1)
    assert now("worker_crashes_total", cause="start-failed") == 2


async def test_tasks_are_labelled_by_name_alone(make_pool, registry, scrape):
    instrument(pool := make_pool("support.tasks"), registry=registry)
    await pool.run("times", 1)
    await pool.run(functools.partial(tasks.add, "secret"), "argument")
    await pool.run(tasks.Point(1), 2)
    await pool.run(tasks.Point(1).plus, 2)
    assert scrape().by("task", "task_duration_seconds_count").keys() == {
        "times",
        "support.tasks.add",
        "support.tasks.Point",
        "support.tasks.Point.plus",
    }


async def test_task_names_past_the_cap_are_counted_as_other(make_pool, registry, scrape):
    instrument(pool := make_pool(), registry=registry)
    for number in [*range(103), 0]:
        task = lambda: None  # noqa: E731
        task.__qualname__ = f"task_{number}"
        await pool.run(task)
    counts = scrape().by("task", "task_duration_seconds_count")
    assert (len(counts), counts["other"], counts[f"{__name__}.task_0"]) == (101, 3, 2)


async def test_unknown_names_make_no_series_however_they_end(make_pool, registry, scrape, tmp_path):
    instrument(pool := make_pool("support.tasks", max_queue=1), registry=registry)
    for number in range(5):
        with pytest.raises(UnknownTaskError):
            await pool.run(f"made-up-{number}")
    await pool.map("made-up-map", [1], return_exceptions=True)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        waiting = await calls.run("made-up-cancelled")
        for name in "made-up-refused", "add":
            with pytest.raises(QueueFullError):
                await pool.run(name)
        await waiting.cancel()
    assert b"made-up" not in generate_latest(registry)
    assert scrape().by("task", "task_failures_total", outcome="rejected")["add"] == 1
    assert scrape()("task_failures_total", task="other") == 7


async def test_histograms_agree_with_the_clients_own_observe(make_pool, registry, scrape):
    buckets = [1e-6, 1e-5, 1e-4, 0.002]
    own = CollectorRegistry()
    waits = Histogram("glasspool_queue_wait_seconds", "", buckets=buckets, registry=own)
    durations = Histogram("glasspool_task_duration_seconds", "", buckets=buckets, registry=own)
    instrument(pool := make_pool(), registry=registry, buckets=buckets)
    pool.on("task:finished", lambda e: (waits.observe(e.wait), durations.observe(e.duration)))
    await pool.map(time.sleep, [0, 0, 0.0005, 0.003] * 5)
    ours, theirs = scrape(), Scrape(own.collect())
    for name in "queue_wait_seconds", "task_duration_seconds":
        assert ours.by("le", f"{name}_bucket") == theirs.by("le", f"{name}_bucket")
        assert ours(f"{name}_sum") == theirs(f"{name}_sum")


async def test_pools_share_a_registry(make_pool, registry, scrape):
    for name in "a", "b", "b":
        instrument(pool := make_pool(name=name), registry=registry)
        await pool.run(tasks.add, 1, 2)
    now = scrape()
    assert now.by("pool", "tasks_total") == now.by("pool", "workers") == {"a": 1, "b": 2}


async def test_counts_run_through_a_reopening(make_pool, registry, scrape):
    instrument(pool := make_pool(), registry=registry)
    for _ in range(2):
        async with pool:
            await pool.run(tasks.add, 1, 2)
            assert scrape()("workers") == 1
    assert scrape()("tasks_total") == 2


async def test_promtool_accepts_the_metrics_and_the_docs_list_them(make_pool, registry):
    instrument(pool := make_pool(name='odd "name" \\'), registry=registry)
    await pool.run(tasks.add, 1, 2)
    page = (ROOT / "docs" / "metrics.md").read_text()
    for family in registry.collect():
        suffix = "_total" * (family.type == "counter")
        assert f"| `{family.name.removeprefix('glasspool_')}{suffix}` | {family.type} |" in page
    command = [require("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=generate_latest(registry), capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.parametrize("buckets", [[], [2, 1], [1, 1], [0, 1], [float("nan")], [inf], 5, "12"])
def test_bad_buckets_are_refused(registry, buckets):
    with pytest.raises(ValueError, match="buckets"):
        instrument(Pool(), registry=registry, buckets=buckets)


def test_pools_in_one_registry_cannot_differ_in_buckets(registry):
    instrument(Pool(), registry=registry, buckets=[1, 2])
    instrument(Pool(), registry=registry, buckets=[1, 2, inf])
    with pytest.raises(ValueError, match="buckets differ"):
        instrument(Pool(), registry=registry, buckets=[1, 3])


async def test_restarts_and_resizes_are_exits_and_never_a_shortage(make_pool, registry, scrape):
    pool, shortages = make_pool(), []
    instrument(pool, registry=registry)
    await pool.resize(2)
    assert scrape()("workers_target") == 2

    @pool.on("*")
    def note_shortage(_):
        now = scrape()
        shortages.append(now("workers_target") - now.by("state", "workers")["idle"])

    await pool.restart()
    await pool.resize(1)
    now = scrape()
    assert nonzero(now.by("reason", "worker_exits_total")) == {"restart": 2, "resize": 1}
    assert (now("workers_target"), nonzero(now.by("state", "workers"))) == (1, {"idle": 1})
    assert nonzero(now.by("cause", "worker_crashes_total")) == {}
    assert set(shortages) == {0}
