import contextlib
import socket

import httpx
import psutil
import pytest
from asgi.protocol import lifespan
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from glasspool import Executor, Pool
from glasspool.telemetry import instrument, live_app, metrics_app, metrics_wsgi_app, serve_metrics
from support import tasks
from support.scrapes import Scrape

pytestmark = pytest.mark.anyio

# What Prometheus sends.
ACCEPT = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"


async def get_asgi(registry, headers):
    transport = httpx.ASGITransport(metrics_app(registry))
    async with httpx.AsyncClient(transport=transport) as client:
        return await client.get("http://localhost/metrics", headers=headers)


async def get_wsgi(registry, headers):
    with httpx.Client(transport=httpx.WSGITransport(metrics_wsgi_app(registry))) as client:
        return client.get("http://localhost/metrics", headers=headers)


async def get_threaded(registry, headers):
    with contextlib.closing(serve_metrics(0, registry=registry)) as server:
        url = f"http://127.0.0.1:{server.port}/metrics"
        return httpx.get(url, headers=headers, trust_env=False, timeout=60)


@pytest.mark.parametrize("get", [get_asgi, get_wsgi, get_threaded])
async def test_each_endpoint_negotiates_openmetrics(make_pool, registry, provider, spans, get):
    instrument(pool := make_pool(), registry=registry, tracer_provider=provider)
    with pytest.raises(ValueError):
        await pool.run(tasks.fail)

    plain = await get(registry, {})
    assert plain.headers["content-type"].startswith("text/plain")
    assert Scrape.of_text(plain.text)("workers", state="idle") == 1
    assert "trace_id" not in plain.text

    rich = await get(registry, {"Accept": ACCEPT})
    assert rich.headers["content-type"].startswith("application/openmetrics-text")
    [sample] = Scrape(text_string_to_metric_families(rich.text)).find(
        "tasks_total", outcome="error"
    )
    assert sample.exemplar.labels == {"trace_id": f"{spans()[0].context.trace_id:032x}"}


def test_scraping_from_another_thread_is_safe_while_workers_come_and_go(registry):
    with Executor(2, max_tasks_per_worker=1) as executor:
        instrument(executor, registry=registry)
        executor.ready()
        futures = [executor.submit(len, bytes(100_000)) for _ in range(12)]
        while not all(future.done() for future in futures):
            assert Scrape(registry.collect())("workers_target") == 2
    assert Scrape(registry.collect())("tasks_total", outcome="ok") == 12


def test_the_threaded_server_listens_on_loopback_until_it_is_closed(registry):
    def addresses():
        listening = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        return [c.laddr.ip for c in listening if c.laddr.port == server.port]

    with contextlib.closing(server := serve_metrics(0, registry=registry)):
        assert addresses() == ["127.0.0.1"]
    assert addresses() == []


def test_a_port_in_use_is_an_error_at_once(registry):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="in use"):
        serve_metrics(taken.getsockname()[1], registry=registry)


@pytest.mark.parametrize("make", [metrics_app, lambda: live_app(Pool())], ids=["metrics", "live"])
async def test_an_app_that_is_served_alone_answers_the_lifespan(make):
    async with lifespan(make(), Pool()) as run:
        pass
    assert [said for said, _ in run.heard] == ["startup.complete", "shutdown.complete"]


async def test_a_registry_that_was_emptied_can_be_used_again(make_pool, registry):
    instrument(Pool(), registry=registry)
    for collector in list(registry._collector_to_names):
        registry.unregister(collector)
    instrument(pool := make_pool(), registry=registry)
    await pool.run(int)
    assert Scrape(registry.collect())("tasks_total", outcome="ok") == 1
