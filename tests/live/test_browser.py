"""The live page in Chromium, served by uvicorn from real pools."""

import asyncio
import contextlib
import itertools
import os
import socket

import pytest
import uvicorn
from playwright.async_api import async_playwright, expect

from glasspool import Pool, WorkerCrashError, labels
from glasspool.telemetry import live_app
from support import job_tasks, tasks
from support.programs import require

pytestmark = pytest.mark.anyio

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<img src=x onerror=alert(1)></script><i>name</i>"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def browser():
    program = require("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """Fails the test on a script error or a breach of the page's security policy."""
    page, problems = await browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("console", lambda message: problems.append(message.text))
    yield page
    await page.close()
    assert [text for text in problems if not text.startswith("Failed to load resource")] == []


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@contextlib.asynccontextmanager
async def serving(app, listener):
    """Gives the URL. Leaving waits, with no limit, for the server's graceful shutdown."""
    config = uvicorn.Config(app, ws="none", lifespan="off", interface="asgi3", log_config=None)
    server = uvicorn.Server(config)
    running = asyncio.create_task(server.serve([listener.dup()]))
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/ops/live"
    finally:
        server.should_exit = True
        await running


async def test_a_crash_appears_as_it_happens_and_opens_to_its_stack(page, listener, make_pool):
    pool = make_pool()
    async with serving(live_app(pool), listener) as url:
        await pool.ready()
        await page.goto(url)
        await expect(page.locator("#figures")).to_contain_text("Healthy")
        await expect(page.locator("footer")).to_contain_text(f"process, pid {os.getpid()}")

        with pytest.raises(WorkerCrashError):
            await pool.run(tasks.segfault)
        stack = page.locator("#incidents pre")
        await expect(stack).to_be_hidden()
        await page.get_by_text("SIGSEGV in support.tasks.segfault").click()
        await expect(stack).to_contain_text("ctypes.string_at(0)")

        with pytest.raises(ValueError, match="later"):
            await pool.run(tasks.fail, ValueError, "later")
        await expect(page.locator("#incidents details")).to_have_count(2)
        await expect(stack.filter(has_text="string_at")).to_be_visible()


async def test_a_running_task_is_drawn_in_its_lane(page, listener, make_pool, tmp_path):
    pool, gate = make_pool(), tasks.Gate(tmp_path)
    async with serving(live_app(pool), listener) as url:
        with labels(file=MARKUP):
            running = asyncio.create_task(pool.run(job_tasks.count_to, 7, gate))
        await page.goto(url)
        await expect(page.get_by_role("status")).to_have_text("Live")
        timeline = page.locator("#timeline")
        await timeline.hover(position={"x": (await timeline.bounding_box())["width"] - 2, "y": 20})
        await expect(page.get_by_role("tooltip")).to_contain_text("tasks.count_torunning for")
        await expect(page.get_by_role("tooltip")).to_contain_text(f"7 of 7 donefile={MARKUP!r}")
        gate.open()
        await running


async def test_markup_in_names_and_messages_stays_text(page, listener, make_pool):
    def task():
        raise ValueError(MARKUP)

    task.__qualname__ = MARKUP
    pool = make_pool(name=MARKUP)
    async with serving(live_app(pool), listener) as url:
        with labels(file=MARKUP), pytest.raises(ValueError, match="img"):
            await pool.run(task)
        await page.goto(url)
        for place in ("nav", "#tasks", "#incidents summary", "#incidents pre"):
            await expect(page.locator(place)).to_contain_text(MARKUP)
        await expect(page.locator("#incidents p")).to_have_text(
            [MARKUP, f"Labels: file={MARKUP!r}"]
        )
        assert await page.locator("img, i").count() == 0


async def test_it_says_when_the_connection_is_lost_and_follows_a_restart(page, listener):
    async with serving(live_app(Pool(name="before")), listener) as url:
        await page.goto(url)
        await expect(page.get_by_role("status")).to_have_text("Live")
        await expect(page.get_by_role("alert")).to_be_hidden()
    # The port is still held, so this server has gone silent, which is harder to see than a refusal.
    await expect(page.get_by_role("alert")).to_contain_text("Connection lost")
    await expect(page.get_by_role("status")).to_have_text("Disconnected")
    async with serving(live_app(Pool(name="after")), listener):
        await expect(page.locator("nav")).to_have_text("after")
        await expect(page.get_by_role("alert")).to_be_hidden()


async def test_it_catches_up_after_a_pause(page, listener, make_pool):
    pool = make_pool()
    async with serving(live_app(pool), listener) as url:
        await page.goto(url)
        await expect(page.get_by_role("status")).to_have_text("Live")
        await page.get_by_role("button", name="Pause").click()
        await pool.run(tasks.echo)
        await expect(page.get_by_role("status")).to_have_text("Paused")
        await expect(page.locator("#tasks")).to_be_empty()
        await page.get_by_role("button", name="Pause").click()
        await expect(page.locator("#tasks")).to_contain_text("support.tasks.echo")


async def test_behind_a_balancer_it_stays_with_one_server_process(page, listener):
    apps = itertools.cycle([live_app(Pool(name=name)) for name in "abc"])

    async def balancer(scope, receive, send):
        await next(apps)(scope, receive, send)

    async with serving(balancer, listener) as url:
        await page.goto(url)
        names = set()
        for _ in range(3):
            answer = await page.wait_for_event("response", lambda r: r.ok and "since" in r.url)
            names.add((await answer.json())["pools"][0]["name"])
        assert len(names) == 1
        await expect(page.locator("nav")).to_have_text(names.pop())


async def test_several_pools_and_64_workers_fit_a_phone(page, listener):
    pools = [Pool(name=f"pool number {n}", size=64 if n == 5 else 2) for n in range(6)]
    async with serving(live_app(*pools), listener) as url:
        await page.set_viewport_size({"width": 360, "height": 740})
        await page.emulate_media(color_scheme="dark")
        await page.goto(url)
        await page.get_by_role("link", name="pool number 5").click()
        await expect(page.locator("#figures")).to_contain_text("of 64")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        assert (await page.locator("#timeline").bounding_box())["height"] < 740
