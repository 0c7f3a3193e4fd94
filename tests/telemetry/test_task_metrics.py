"""A task's own counters, histograms and summaries reach the parent's endpoint exactly once."""

import os
import subprocess
import sys

import anyio
import pytest
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from glasspool import WorkerCrashError
from glasspool.telemetry import instrument
from support import tasks
from support.calls import until

pytestmark = pytest.mark.anyio

MODULE = "support.metered_tasks"


@pytest.fixture
def metered(make_pool, registry):
    def make(**options):
        instrument(pool := make_pool(MODULE, **options), registry=registry)
        return pool

    return make


def exposed(text):
    """Each sample's value, by its name and labels. None may appear twice."""
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)
    return {name: float(value) for name, value in samples}


def read(registry):
    return exposed(generate_latest(registry).decode())


def after_rendering(*sizes):
    return {
        'pages_total{layout="a4"}': len(sizes),
        'sizes_bucket{le="1.0"}': sum(size <= 1 for size in sizes),
        'sizes_bucket{le="10.0"}': sum(size <= 10 for size in sizes),
        "sizes_count": len(sizes),
        "sizes_sum": sum(sizes),
        "ink_count": len(sizes),
        "ink_sum": sum(sizes),
    }.items()


@pytest.mark.parametrize("preload", [False, True])
async def test_each_increment_arrives_once_whatever_ends_its_worker(
    metered, registry, preload, tmp_path
):
    pool = metered(preload=preload, kill_on_cancel=True, kill_timeout=0)
    await pool.run("render", 1)
    assert read(registry).items() >= after_rendering(1)
    with pytest.raises(WorkerCrashError):
        await pool.run("render_and_die", 5)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, "render_and_hold", 20, gate := tasks.Gate(tmp_path))
        await until(gate.is_reached)
        group.cancel_scope.cancel()
    await pool.run("render", 7)
    samples = read(registry)
    assert samples.items() >= after_rendering(1, 5, 20, 7)
    assert samples.get('pages_total{layout="import"}') == (None if preload else 3)
    assert "open" not in samples


async def test_threads_workers_and_pools_add_up(metered, registry):
    for pool in metered(size=2, concurrency=3), metered(name="second"):
        await pool.map("render", range(50), chunksize=1)
    assert read(registry).items() >= after_rendering(*range(50), *range(50))


async def test_the_parents_own_metric_gets_the_increments(metered, registry):
    Counter("pages_total", "Other words.", ["layout"], registry=registry).labels("a4").inc(10)
    await metered().run("render", 1)
    assert read(registry)['pages_total{layout="a4"}'] == 11


async def test_a_metric_that_the_parent_defines_later_takes_over_the_counts(metered, registry):
    await (pool := metered()).run("render", 1)
    Counter("pages_total", "Pages.", ["layout"], registry=registry)
    Histogram("sizes", "Sizes.", buckets=[1, 10], registry=registry)
    await pool.run("render", 5)
    for _ in range(2):
        assert read(registry).items() >= after_rendering(1, 5)


async def test_a_different_metric_of_the_same_name_is_reported(metered, registry, caplog):
    Gauge("ink", "Not a summary.", registry=registry)
    await metered().run("render", 1)
    assert "A task's summary 'ink' is not exported" in caplog.text
    assert read(registry).items() >= {"ink": 0, "sizes_count": 1}.items()


async def test_each_registry_counts_until_its_handle_closes(make_pool, registry):
    pool, second = make_pool(MODULE), CollectorRegistry()
    await pool.run("render", 100)
    with instrument(pool, registry=registry):
        with instrument(pool, registry=second):
            await pool.run("render", 1)
        await pool.run("render", 2)
    await pool.run("render", 100)
    assert read(registry).items() >= after_rendering(1, 2)
    assert read(second).items() >= after_rendering(1)


async def test_a_task_cannot_add_to_the_pools_metrics(metered, scrape):
    def forge():
        counter = Counter("glasspool_tasks_total", "", ["pool", "outcome"], registry=None)
        counter.labels("default", "ok").inc(100)

    await metered().run(forge)
    assert scrape()("tasks_total") == 1


SERVER = f"""
import sys
from glasspool import Executor
from glasspool.telemetry import instrument, metrics_wsgi_app

with Executor(1, module={MODULE!r}, preload=True) as executor:
    instrument(executor)
    executor.run("render", 1)
    from {MODULE} import render
    render(2)
    executor.submit("render_and_die", 10).exception()
    render(30)
request = dict(REQUEST_METHOD="GET", PATH_INFO="/metrics")
sys.stdout.buffer.write(b"".join(metrics_wsgi_app()(request, lambda *_: None)))
"""


@pytest.mark.parametrize("shared", [False, True], ids=["one process", "multi-process"])
def test_the_endpoint_adds_up_the_parent_and_its_tasks(shared, tmp_path):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    if shared:
        env["PROMETHEUS_MULTIPROC_DIR"] = str(tmp_path)
    sizes = 1, 2, 10, 30
    for runs in (1, 2) if shared else (1,):
        text = subprocess.check_output([sys.executable, "-c", SERVER], env=env, text=True)
        assert exposed(text).items() >= after_rendering(*sizes * runs)
