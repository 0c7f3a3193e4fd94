import asyncio
import logging
import os
import subprocess
import sys
import threading
import time

import anyio
import psutil
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry

from glasspool import Executor, Pool, SerializationError, SharedBuffer, WorkerCrashError
from glasspool._launch.dask.channel import WINDOW
from glasspool.dask import DaskLauncher
from glasspool.telemetry import instrument
from support import tasks
from support.calls import calls_to, lines, until
from support.dask_cluster import LOOPBACK
from support.programs import ROOT

pytestmark = pytest.mark.anyio

UVLOOP = pytest.param(("asyncio", {"use_uvloop": True}), id="uvloop")


@pytest.fixture(scope="module")
def cluster(scheduler):
    scheduler.add(2)
    yield scheduler
    scheduler.clear()


async def exercise(pool):
    large = os.urandom(2 * WINDOW + 1)
    async with pool:
        assert await pool.map(abs, range(-20, 0)) == list(range(20, 0, -1))
        assert await pool.run(tasks.echo, large) == large
        with pytest.raises(WorkerCrashError, match="exited with code 3"):
            await pool.run(os._exit, 3)
        async with pool.stream(range, 300) as items:
            assert [item async for item in items] == list(range(300))


@pytest.mark.parametrize("anyio_backend", ["asyncio", UVLOOP, "trio"])
async def test_a_synchronous_client_serves_a_pool_on_any_loop(make_pool):
    await exercise(make_pool())


@pytest.mark.parametrize("anyio_backend", ["asyncio", UVLOOP])
async def test_an_asynchronous_client_shares_the_pools_loop(cluster):
    async with cluster.client(asynchronous=True) as client:
        pool = Pool(launcher=DaskLauncher(client))
        assert pool.size == 2
        await exercise(pool)


async def test_closing_an_asynchronous_client_fails_running_tasks(cluster, tmp_path):
    async with cluster.client(asynchronous=True) as client:
        pool = Pool(size=1, launcher=DaskLauncher(client))
        async with pool, calls_to(pool, tmp_path) as calls:
            held = await calls.hold()
            await client.close()
            with pytest.raises(WorkerCrashError, match="its Dask client was closed"):
                await held


async def test_a_pool_destroyed_at_any_step_of_connecting_leaves_no_socket(cluster):
    def sockets():
        return {connection.laddr for connection in psutil.Process().net_connections()}

    cluster.add(1)
    before = sockets()
    async with cluster.client(asynchronous=True) as client:
        for steps in range(200):
            pool = Pool(size=2, launcher=DaskLauncher(client))
            call = asyncio.create_task(pool.run(int))
            for _ in range(steps):
                await asyncio.sleep(0)
            await pool.destroy()
            await asyncio.gather(call, return_exceptions=True)
    assert sockets() <= before


def test_a_pool_left_open_ends_its_workers_with_the_loop_that_it_shares(cluster):
    program = """
import asyncio, os, psutil, sys
from distributed import Client
from glasspool import Pool
from glasspool.dask import DaskLauncher

async def main():
    pool = Pool(size=1, launcher=DaskLauncher(await Client(sys.argv[1], asynchronous=True)))
    pool.on("worker:crash", print)
    return psutil.Process(await pool.run(os.getpid))

asyncio.run(main()).wait(60)
loop = asyncio.new_event_loop()
worker = loop.run_until_complete(main())
loop.close()
worker.wait(60)
"""
    assert output_of("-c", program, cluster.address) == ""


def test_an_executor_takes_the_launcher(launcher):
    with Executor(launcher=launcher) as executor:
        assert list(executor.map(abs, [-1, -2, -3])) == [1, 2, 3]
        assert executor.run(tasks.owner_pid) != os.getpid()


async def test_a_stalled_client_loop_does_not_stall_the_pools(client, make_pool):
    resume = threading.Event()
    client.loop.add_callback(resume.wait)
    pool = make_pool()
    async with calls_to(pool) as calls:
        try:
            call = await calls.run(tasks.add, 1, 2)
            await anyio.wait_all_tasks_blocked()
            assert pool.stats().queued == 1
        finally:
            resume.set()
        assert await call == 3


async def test_a_shared_buffer_is_refused_both_ways(make_pool):
    pool = make_pool()
    with pytest.raises(SerializationError, match="cannot cross to another machine"):
        await pool.run(len, SharedBuffer(8))
    with pytest.raises(SerializationError, match="cannot cross to another machine"):
        await pool.run(SharedBuffer, 8)


async def test_metrics_spans_and_memory_readings_come_through(make_pool):
    pool, registry = make_pool(), CollectorRegistry()
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(pool, registry=registry, tracer_provider=provider)
    pid = await pool.run(os.getpid)
    samples = [sample for family in registry.collect() for sample in family.samples]
    assert max(sample.value for sample in samples if "memory" in sample.name) > 1 << 20
    assert any(sample.labels.get("outcome") == "ok" and sample.value == 1 for sample in samples)
    assert any(pid in span.attributes.values() for span in exporter.get_finished_spans())
    node = exporter.get_finished_spans()[-1].attributes["glasspool.worker.node"]
    assert node.startswith("tcp://127.0.0.1:")
    assert node in {worker.node for worker in pool.stats().workers}


async def test_a_flood_of_logs_waits_for_a_stalled_pool_and_then_arrives_in_order(
    make_pool, tmp_path, caplog
):
    def flood(progress, count, size):
        for number in range(count):
            logging.getLogger("flood").warning("%d %s", number, "x" * size)
            tasks.note(progress, number)

    pool, progress, size = make_pool(), tmp_path / "progress", 8000
    count = 3 * WINDOW // size
    instrument(pool, metrics=False, traces=False)
    await pool.ready()
    async with calls_to(pool) as calls:
        call = await calls.run(flood, progress, count, size)
        await until(lambda: caplog.records)
        written = -1
        while written < len(lines(progress)):
            written = len(lines(progress))
            time.sleep(0.2)  # The stall.
        assert (written - len(caplog.records)) * size < 2 * WINDOW
        await call
    numbers = [int(r.getMessage().split()[0]) for r in caplog.records if r.name == "flood"]
    caplog.clear()
    assert numbers == list(range(count))


SECURE = f"""
import asyncio, os
from distributed import Client, LocalCluster, Worker
from glasspool import Pool
from glasspool.dask import DaskLauncher

async def main():
    options = dict(n_workers=1, worker_class=Worker, security=True, **{LOOPBACK})
    async with LocalCluster(asynchronous=True, **options) as cluster:
        async with Client(cluster, asynchronous=True) as client:
            async with Pool(size=1, launcher=DaskLauncher(client)) as pool:
                print(cluster.workers[0].address[:6], len(await pool.run(bytes, 5_000_000)))

asyncio.run(main())
"""


def output_of(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_cluster_that_requires_tls_is_reached_with_the_clients_credentials():
    assert output_of("-c", SECURE) == "tls:// 5000000\n"


def test_the_example_counts_primes_and_survives_a_runaway_task(cluster):
    output = output_of(ROOT / "examples/dask_cluster.py", cluster.address)
    assert "17,984 primes below 200,000" in output
    assert "A runaway task was stopped" in output


def test_the_test_cluster_listens_on_loopback_only(cluster):
    top = psutil.Process(cluster.process.pid)
    sockets = [s for process in [top, *top.children(True)] for s in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_on_dask_each_worker_imports_the_preloaded_modules(launcher):
    with Executor(1, launcher=launcher, preload=["colorsys"]) as executor:
        for _ in range(2):
            assert executor.run(eval, "'colorsys' in __import__('sys').modules", {})
            executor.submit(os._exit, 1).exception()
