"""What tasks cost, and the oldest waiting task, in metrics and spans."""

import subprocess
import sys
import time
from math import inf
from os import environ

import pytest

from glasspool import TaskTimeoutError
from glasspool.telemetry import instrument
from support import cost_tasks, tasks
from support.calls import calls_to, frees_memory_at_once
from support.programs import ROOT
from support.recorder import Recorder

pytestmark = pytest.mark.anyio

OLDEST = "oldest_queued_task_submit_time_seconds"
SPEND = "support.cost_tasks.spend"


@pytest.mark.parametrize("traced", [False, True])
@frees_memory_at_once
async def test_cost_is_counted_by_task(make_pool, registry, scrape, provider, traced):
    pool = make_pool("support.cost_tasks")
    instrument(pool, registry=registry, tracer_provider=provider if traced else None)
    recorder = Recorder(pool)
    for megabytes in 10, 70:
        await pool.run(cost_tasks.spend, 0.02, megabytes)
    await pool.run(time.sleep, 0.01)
    with pytest.raises(TaskTimeoutError):
        await pool.run(cost_tasks.spend, 0.02, 0, "wait", timeout=0.3)
    now, ended = scrape(), [e for e in recorder.of("task:finished") if e.task == SPEND]
    cpu = now.by("task", "task_cpu_usage_seconds_total")
    assert cpu[SPEND] == pytest.approx(sum(event.cpu for event in ended))
    assert cpu[SPEND] >= 0.06 > cpu["time.sleep"]
    assert now("task_cpu_seconds_total") == pytest.approx(sum(cpu.values()))
    peaks = [event.memory for event in ended if event.memory is not None]
    assert now("task_peak_memory_bytes_sum", task=SPEND) == sum(peaks)
    small = now("task_peak_memory_bytes_bucket", task=SPEND, le="6.7108864e+07")
    assert small == len(peaks) - 1


async def test_a_span_has_the_cost_of_a_task_that_ran(make_pool, provider, spans, tmp_path):
    instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
    recorder = Recorder(pool)
    await pool.run(cost_tasks.spend, 0.02, 30)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await (await calls.run(cost_tasks.spend)).cancel()
    ran, never_started = (span.attributes for span in spans(SPEND))
    event = recorder.of("task:finished")[0]
    assert (ran["glasspool.task.cpu"], ran["glasspool.task.memory"]) == (event.cpu, event.memory)
    assert not {"glasspool.task.cpu", "glasspool.task.memory"} & never_started.keys()


async def test_the_gauge_follows_the_oldest_waiting_task(make_pool, registry, scrape, tmp_path):
    instrument(pool := make_pool(), registry=registry)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        assert scrape()(OLDEST) == inf
        before = time.time()
        first = await calls.run(tasks.add, 1, 2)
        between = time.time()
        time.sleep(0.05)
        await calls.run(tasks.add, 1, 2, priority=1)
        assert before - 0.02 < scrape()(OLDEST) < between + 0.02
        await first.cancel()
        assert between + 0.02 < scrape()(OLDEST) < time.time() + 0.02
    assert scrape()(OLDEST) == inf


BLOCKING = """
import asyncio, time
from prometheus_client.multiprocess import MultiProcessCollector
from glasspool import Pool
from glasspool.telemetry import instrument
from support.scrapes import Scrape

def as_another_process_reads_it():
    return Scrape(MultiProcessCollector(None).collect())("oldest_queued_task_submit_time_seconds")

async def main():
    pool = Pool(size=1)
    pool._core.timing.check_interval = 60  # As with a blocked event loop, no tick comes.
    instrument(pool)
    await pool.ready()
    running = asyncio.create_task(pool.run(time.sleep, 60))
    await asyncio.sleep(0)
    assert as_another_process_reads_it() == float("inf")
    before = time.time()
    waiting = asyncio.create_task(pool.run(abs, 1))
    await asyncio.sleep(0)
    assert before - 1 < as_another_process_reads_it() < time.time() + 1
    waiting.cancel()
    await asyncio.wait([waiting])
    assert as_another_process_reads_it() == float("inf")
    running.cancel()
    await pool.destroy()

asyncio.run(main())
"""


def test_other_server_processes_see_a_wait_begin_and_end_at_once(tmp_path):
    env = {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path), "PYTHONPATH": str(ROOT / "tests")}
    subprocess.run([sys.executable, "-c", BLOCKING], env=environ | env, check=True, timeout=60)
