"""The live page as an ASGI application."""

import gc
import re

import httpx
import pytest
from hypercorn.middleware import DispatcherMiddleware
from starlette.applications import Starlette
from starlette.routing import Mount, Route

from glasspool import Executor, Pool
from glasspool.telemetry import live_app
from support import tasks

pytestmark = pytest.mark.anyio


async def request(app, url, method="GET"):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        return await client.request(method, url, follow_redirects=True)


def behind_a_proxy(app):
    """As FastAPI's `root_path` and hypercorn's do, it leaves the path without the prefix."""
    return lambda scope, receive, send: app({**scope, "root_path": "/api"}, receive, send)


HOSTS = {
    "alone": ("", lambda live: live),
    "root": ("", lambda live: Starlette(routes=[Mount("/", live)])),
    "mount": ("/ops/live", lambda live: Starlette(routes=[Mount("/ops/live", live)])),
    "nested": ("/a/b", lambda live: Starlette(routes=[Mount("/a", routes=[Mount("/b", live)])])),
    "route": ("/live", lambda live: Starlette(routes=[Route("/live", live)])),
    "nested route": (
        "/a/b",
        lambda live: Starlette(routes=[Mount("/a", routes=[Route("/b", live)])]),
    ),
    "proxied": ("/live", lambda live: behind_a_proxy(Starlette(routes=[Mount("/live", live)]))),
    "dispatcher": ("/live", lambda live: DispatcherMiddleware({"/live": live})),
}


@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize("host", HOSTS)
async def test_page_and_data_are_served_under_any_mount(host, slash):
    if host == "nested route":
        pytest.importorskip("starlette", "1.0")  # An older one does not say what kind matched.
    path, mount = HOSTS[host]
    app = mount(live_app(Pool(name="images")))
    page, data = await request(app, path + slash), await request(app, f"{path}{slash}?since=0")
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert "<title>glasspool</title>" in page.text
    assert data.json()["pools"] == [{"name": "images", "health": "new"}]


@pytest.mark.parametrize("host", ["root", "mount"])
async def test_a_mount_does_not_swallow_unknown_paths(host):
    path, mount = HOSTS[host]
    assert (await request(mount(live_app(Pool())), f"{path}/typo")).status_code == 404


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_it_is_read_only(method):
    response = await request(live_app(Pool()), "/", method)
    assert (response.status_code, response.headers["allow"]) == (405, "GET, HEAD")


async def call(app, **scope):
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, None, send)
    return sent


async def test_head_gives_the_length_without_the_body():
    app = live_app(Pool())
    start, body = await call(app, type="http", method="HEAD", path="/", query_string=b"")
    length = int(dict(start["headers"])[b"content-length"])
    assert (length, body["body"]) == (len((await request(app, "/")).content), b"")


async def test_a_websocket_is_refused():
    assert await call(live_app(Pool()), type="websocket") == [{"type": "websocket.close"}]


async def test_the_page_loads_nothing_and_allows_only_its_own_code():
    page = await request(live_app(Pool()), "/")
    assert re.findall(r'(?:src|href)="(?!data:)[^"]*"', page.text) == []
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("query", ["since=soon", "since=0&pool=images"])
async def test_a_bad_query_is_a_client_error(query):
    assert (await request(live_app(Pool()), f"/?{query}")).status_code == 400


async def test_a_poll_meant_for_another_server_process_is_turned_away():
    one, other = live_app(Pool()), live_app(Pool())
    url = "/?since=0&process=" + (await request(one, "/?since=0")).json()["process"]
    assert [(await request(app, url)).status_code for app in (one, other)] == [200, 409]


async def test_each_pool_has_its_own_data(make_pool):
    idle, used = make_pool(name="idle"), make_pool(name="used")
    app = live_app(idle, used, idle)
    await used.run(tasks.add, 1, 2)
    first, second = [(await request(app, f"/?since=0&pool={n}")).json() for n in (0, 1)]
    assert [pool["name"] for pool in first["pools"]] == ["idle", "used"]
    assert [task["name"] for task in first["tasks"]] == []
    assert [task["name"] for task in second["tasks"]] == ["support.tasks.add"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_executor_can_be_read_while_its_thread_records():
    with Executor(1) as executor:
        app = live_app(executor)
        futures = [executor.submit(tasks.echo, n) for n in range(2000)]
        while not all(future.done() for future in futures):
            assert (await request(app, "/?since=0")).status_code == 200
    [lane] = (await request(app, "/?since=0")).json()["lanes"]
    assert sum(count for *_, count, _failed, _busy, _labels in lane["bars"]) == 2000


def test_it_needs_pools():
    with pytest.raises(TypeError, match="at least one"):
        live_app()
    with pytest.raises(TypeError, match="Pool or Executor, not list"):
        live_app([Pool()])


def test_a_discarded_app_stops_listening():
    pool = Pool()
    app = live_app(pool)
    assert pool._core.bus.wanted
    del app
    gc.collect()
    assert not pool._core.bus.wanted
