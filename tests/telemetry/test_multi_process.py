"""Metrics under servers with several processes, with PROMETHEUS_MULTIPROC_DIR."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf

import httpx
import psutil
import pytest
from prometheus_client.mmap_dict import MmapedDict

from glasspool import Pool
from glasspool.telemetry import instrument, metrics_app
from glasspool.telemetry._metrics.endpoints import _AllProcesses
from support.scrapes import Scrape
from support.services import Service

APP = "support.metered_app"
SERVERS = {
    "uvicorn": f"uvicorn {APP}:asgi --workers 3 --host 127.0.0.1 --port 0 --lifespan on",
    "gunicorn": f"gunicorn {APP}:wsgi --workers 3 --preload -b 127.0.0.1:0 -c python:{APP}",
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "metrics").mkdir()
    return folder


@pytest.fixture
def env(folder):
    return {"PROMETHEUS_MULTIPROC_DIR": str(folder), "PYTHONPATH": os.pathsep.join(sys.path)}


def writers(folder, kind=""):
    return {
        int(file.stem.rpartition("_")[2].removesuffix("-tasks"))
        for file in folder.glob(f"{kind}*.db")
    }


@pytest.mark.parametrize("server", SERVERS)
def test_one_scrape_sums_the_living_server_processes(server, folder, env, tmp_path):
    def scrape():
        return Scrape.of_text(client.get("/metrics").raise_for_status().text)

    def idle_workers():
        return sum(sample.value for sample in scrape().find("workers", state="idle"))

    command = [sys.executable, "-m", *SERVERS[server].split()]
    if server == "uvicorn":
        # A busy machine must not make it replace a process that is slow to answer its ping.
        command += ["--timeout-worker-healthcheck", "60"]
    fresh = httpx.Limits(max_keepalive_connections=0)
    with (
        Service(command, tmp_path / "log", HOME=str(tmp_path), **env) as service,
        httpx.Client(base_url=service.url, limits=fresh, trust_env=False, timeout=60) as client,
    ):
        service.wait_for(lambda: idle_workers() == 3)
        servers, answered = writers(folder), []
        assert len(servers) == 3
        assert service.process.pid not in servers
        with ThreadPoolExecutor(4) as threads:
            while len(set(answered)) < 2:
                answered += threads.map(lambda _: int(client.get("/work").text), range(40))
        service.wait_for(lambda: idle_workers() == 3)
        now = scrape()
        assert now("tasks_total") == now("tasks_total", outcome="ok") == len(answered)
        assert (
            now("task_duration_seconds_count") == now("queue_wait_seconds_count") == len(answered)
        )
        assert (now("workers_target"), now("queue_capacity")) == (3, 12)
        assert now("oldest_task_start_time_seconds") == inf
        if server == "gunicorn":  # The ASGI app of older prometheus-clients ignores the filter.
            only = Scrape.of_text(client.get("/metrics?name[]=glasspool_workers_target").text)
            assert [sample.value for sample in only.samples] == [3]

        # With the master stopped, the killed process is neither reaped nor replaced.
        service.process.suspend()
        service.wait_for(lambda: service.process.status() == psutil.STATUS_STOPPED)
        (victim := psutil.Process(answered[0])).kill()
        service.wait_for(lambda: victim.status() == psutil.STATUS_ZOMBIE)
        now = scrape()
        assert (now("workers"), now("workers_target"), now("queue_capacity")) == (2, 2, 8)
        assert writers(folder, "gauge") == servers - {victim.pid}

        service.process.resume()
        service.wait_for(lambda: idle_workers() == 3)
        now = scrape()
        assert (now("workers"), now("worker_startup_seconds_count")) == (3, 4)
        assert now("tasks_total") == len(answered)
        assert len(writers(folder)) == 4
        assert service.process.pid not in writers(folder)


HOLDING = """
import sys, time
from glasspool import Executor
from glasspool.telemetry import instrument

instrument(executor := Executor(1, max_queue=4))
executor.ready()
for _ in range(int(sys.argv[1])):
    executor.submit(time.sleep, 300)
time.sleep(300)
"""


def test_a_scrape_shows_the_worst_of_processes_that_it_did_not_reach(folder, env, tmp_path):
    def scrape():
        return Scrape(_AllProcesses(str(folder)).collect())

    def gauges():
        return {
            (sample.name, sample.labels.get("state")): sample.value for sample in scrape().samples
        }.items()

    wanted = {
        ("glasspool_workers", "idle"): 1,
        ("glasspool_workers", "busy"): 1,
        ("glasspool_queue_depth", None): 3,
        ("glasspool_queue_capacity", None): 8,
        ("glasspool_queue_utilization_ratio", None): 0.75,
    }
    began = time.time()
    with (
        Service([sys.executable, "-c", HOLDING, "0"], tmp_path / "idle", **env),
        Service([sys.executable, "-c", HOLDING, "4"], tmp_path / "busy", **env) as busy,
    ):
        busy.wait_for(lambda: wanted.items() <= gauges())
        busy.wait_for(lambda: began < scrape()("oldest_task_start_time_seconds") < time.time())


RECYCLING = """
import os, sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from glasspool import Executor
from glasspool.telemetry import instrument, metrics_wsgi_app
from support.telemetry_tasks import count_and_trace

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
plain, traced = map(int, sys.argv[1:])
with Executor(2, max_tasks_per_worker=1) as executor:
    instrument(executor, traces=False)
    assert len({f.result() for f in [executor.submit(os.getpid) for _ in range(plain)]}) == plain
    instrument(executor, tracer_provider=provider)
    [f.result() for f in [executor.submit(count_and_trace) for _ in range(traced)]]
spans = exporter.get_finished_spans()
parents = {span.parent.span_id for span in spans if span.name == "inner"}
assert parents == {span.context.span_id for span in spans if span.name != "inner"}
assert len(spans) == 2 * len(parents) == 2 * traced
request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/metrics"}
sys.stdout.buffer.write(b"".join(metrics_wsgi_app()(request, lambda *_: None)))
"""


@pytest.mark.timeout(300)
def test_recycled_workers_leave_no_files_and_lose_no_spans(folder, env):
    # Most are untraced, since a traced worker takes ten times as long to start.
    command = [sys.executable, "-c", RECYCLING, "490", "10"]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert Scrape.of_text(done.stdout)("worker_exits_total", reason="max-tasks") >= 498
    assert len(writers(folder)) == 1
    assert "own_total 10.0" in done.stdout.splitlines()


def test_a_scrape_passes_over_a_file_that_has_only_just_been_made(folder):
    (folder / f"counter_{os.getpid()}.db").touch()
    assert list(_AllProcesses(str(folder)).collect()) == []


def test_a_scrape_passes_over_files_that_are_not_named_by_a_pid(folder):
    MmapedDict(str(folder / "gauge_livesum_web-1.db")).close()
    (folder / "application.db").write_text("SQLite format 3")
    assert list(_AllProcesses(str(folder)).collect()) == []


@pytest.mark.parametrize("spelling", [str.upper, str.lower])
@pytest.mark.parametrize("use", [metrics_app, lambda: instrument(Pool())])
@pytest.mark.parametrize(
    ("name", "message"), [("missing", "not a directory"), ("", "after prometheus_client")]
)
def test_a_set_up_that_would_lose_the_metrics_is_refused(
    monkeypatch, folder, spelling, use, name, message
):
    monkeypatch.setenv(spelling("PROMETHEUS_MULTIPROC_DIR"), str(folder / name))
    with pytest.raises(ValueError, match=message):
        use()
