"""The live page in Chromium, served by uvicorn from real pools."""

import asyncio
import contextlib
import io
import itertools
import os
import re
import socket
from pathlib import Path

import pytest
import uvicorn
from live.script import Script
from PIL import Image
from playwright.async_api import async_playwright, expect

from glasspool import Executor, Pool, WorkerCrashError, labels
from glasspool.telemetry import live_app
from glasspool.telemetry._live import history, profiles, stacks
from glasspool.telemetry._live.app import LiveApp
from glasspool.telemetry._live.data import page_data
from support import job_tasks, tasks
from support.calls import calls_to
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
    page, problems = await browser.new_page(has_touch=True), []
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


async def test_a_blocked_event_loop_is_shown_with_its_line(page, listener):
    script = Script()

    async def data(query):
        tab = {"name": "jobs", "health": "blocked", "pid": 7, "line": 'File "app.py", line 3'}
        return page_data([script.history], query) | {"pools": [tab], "pid": 7}

    async with serving(LiveApp(data), listener) as url:
        await page.goto(url)
        await expect(page.locator("#figures")).to_contain_text("Blocked")
        await expect(page.locator("#figures")).to_contain_text('at File "app.py", line 3')
        await expect(page.locator("footer")).to_contain_text("is in the process with pid 7")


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
    await expect(page).to_have_title("before: disconnected · glasspool")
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
        await expect(page).to_have_title(re.compile("paused"))
        await page.get_by_role("button", name="Resume").click()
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


def app_of(script):
    async def source(query):
        return page_data([script.history], query)

    return LiveApp(source)


async def test_stuck_workers_bring_a_warning_and_the_oldest_wait(
    page, listener, tmp_path, monkeypatch
):
    monkeypatch.setattr(history, "LONG_WAIT", 0)
    monkeypatch.setattr(stacks, "MIN_RUNNING", 0)
    gate = tasks.Gate(tmp_path)
    with Executor(1, name="stuck") as executor:
        async with serving(live_app(executor), listener) as url:
            with labels(file=MARKUP):
                executor.submit(job_tasks.count_to, 7, gate)
                waiting = [executor.submit(tasks.echo) for _ in range(2000)]
            try:
                await page.goto(url)
                await expect(page.locator("#figures")).to_contain_text("Stalled")
                await expect(page.locator("#figures")).to_contain_text("Oldest for")
                await expect(page).to_have_title("stuck: stalled · glasspool")
                await expect(page.locator("#waiting-count")).to_have_text("the oldest 30 of 2,000")
                first = page.locator("#waiting .row").first
                await expect(first).to_contain_text(f"echo #{waiting[0].task_id}")
                await expect(first).to_contain_text(f"file={MARKUP!r}")

                running = page.locator("#running summary")
                await expect(running).to_contain_text("7 of 7 done")
                await expect(running).to_contain_text(f"file={MARKUP!r}")
                await expect(running).to_contain_text(re.compile(r"tasks.py:\d+ in \w+: \w"))
                await running.click()
                await expect(page.locator("#running pre")).to_contain_text("in count_to")
            finally:
                gate.open()
            await expect(running.first).to_contain_text("ended")
            await expect(page).to_have_title("stuck: healthy · glasspool")
            assert await page.locator("img, i").count() == 0


async def test_a_profile_becomes_a_flame_graph(page, listener, make_pool, tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "SECONDS", 0.3)
    monkeypatch.setattr(profiles, "INTERVAL", 3600)
    pool = make_pool()
    async with serving(live_app(pool), listener) as url, calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await page.goto(url)
        await page.get_by_role("button", name="Profile for 0.3 s").click()
        await expect(page.locator("#flames button").nth(1)).to_have_text("support.tasks.hold")
        await expect(page.get_by_role("button", name="Again in")).to_be_disabled()


async def test_the_title_of_a_hidden_tab_follows_the_pool(page, listener):
    script = Script()
    await page.clock.install()
    await page.add_init_script("Object.defineProperty(document, 'hidden', {value: true})")
    async with serving(app_of(script), listener) as url:
        async with page.expect_request(re.compile("since=")) as poll:
            await page.goto(url)
        assert "stacks" not in (await poll.value).url
        await expect(page).to_have_title("script: not started · glasspool")
        await script.pool.close()
        await page.clock.fast_forward(5000)
        await expect(page).to_have_title("script: closed · glasspool")


async def test_every_burst_of_refusals_is_kept_with_its_times_and_the_totals(page, listener):
    script = Script()
    for reason, count in ("queue-depth", 700), ("queue-wait", 482), ("queue-depth", 318):
        for _ in range(count):
            script.refuse(reason, after=0.01)
        script.now += 20
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await expect(page.locator("#incidents .count")).to_have_text(["×318", "×482", "×700"])  # noqa: RUF001
        for text in await page.locator("#incidents time").all_inner_texts():
            start, end = text.split(" to ")
            assert start != end
        await expect(page.locator("#refused")).to_have_text(
            "Refused in all: 1,018 for queue-depth, 482 for queue-wait"
        )
        await page.get_by_role("button", name="2 min").click()
        await expect(page.locator("#outcomes")).to_have_text("refused")
        assert "reject" not in (await page.locator("body").inner_text()).lower()


async def test_three_bad_uploads_are_three_incidents(page, listener, make_pool, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    Image.effect_noise((200, 200), 50).save(photo := io.BytesIO(), "JPEG")
    Image.new("1", (7100, 7100)).save(huge := io.BytesIO(), "PNG")
    pool = make_pool("examples.demo.tasks")
    async with serving(live_app(pool), listener) as url:
        for upload in b"text", photo.getvalue()[:5000], huge.getvalue(), b"more text":
            with pytest.raises(Exception, match="picture"):
                await pool.run("thumbnail", upload, 10)
        await page.goto(url)
        await expect(page.locator("#incidents summary")).to_contain_text(
            ["more than 50,000,000 pixels", "is damaged", "not a picture"]
        )
        await expect(page.locator("#incidents .count")).to_have_text(["", "", "×2"])  # noqa: RUF001


async def test_cpu_and_memory_are_shown_by_task_where_known(page, listener):
    script = Script()
    for cpu, memory in (0.1, 300 * 2**20), (0.3, 100 * 2**20), (None, None):
        script.run(1, "heavy", cpu=cpu, memory=memory)
    script.run(1, "lost")
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await expect(page.locator("[data-title='Mean CPU']")).to_have_text(["200 ms", "unknown"])
        memory = page.locator("[data-title='Peak memory']")
        await expect(memory).to_have_text(["300 MiB", "unknown"])


KEY_COLORS = """() => Object.fromEntries([...document.querySelectorAll("#key li")].map(
    (item) => [item.textContent, getComputedStyle(item, "::before").backgroundColor]))"""
COLOR_AT = """(share) => {
    const canvas = document.getElementById("timeline");
    const [r, g, b] = canvas.getContext("2d").getImageData(canvas.width * share, 8, 1, 1).data;
    return `rgb(${r}, ${g}, ${b})`;
}"""


async def test_the_key_has_the_timelines_colours_and_a_reload_keeps_them(page, listener):
    script = Script()
    script.run(10, "app.first")
    script.run(10, "app.second")
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await expect(page.locator("#key li")).to_have_text(["first", "second", "running"])
        key = await page.evaluate(KEY_COLORS)
        assert await page.evaluate(COLOR_AT, 0.5) == key["first"] != key["second"]

        for _ in range(3):
            script.run(1, "app.second")
        await page.reload()
        await expect(page.locator("#key li")).to_have_count(3)
        assert await page.evaluate(KEY_COLORS) == key


CUT_OFF = """(selector) => [...document.querySelectorAll(selector)].filter((node) => {
    const text = document.createRange();
    text.selectNodeContents(node);
    const [inner, outer] = [text, node].map((each) => each.getBoundingClientRect());
    return !inner.width || inner.right > Math.min(outer.right + 1, innerWidth);
}).map((node) => node.textContent)"""


async def test_a_phone_shows_whole_names_and_answers_taps(page, listener):
    script, name = Script(), "reports.monthly.render_invoice_for_every_customer_in_the_region"
    script.run(20, name)
    script.now += 1
    await page.set_viewport_size({"width": 320, "height": 640})
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await expect(page.locator("#tasks th")).to_have_text(name)
        for drawing, text in ("timeline", "ok after 20 s"), ("throughput", "No task ended"):
            await page.locator(f"#{drawing}").tap(position={"x": 150, "y": 20})
            await expect(page.get_by_role("tooltip")).to_contain_text(text)
        await page.locator("h1").tap()
        await expect(page.get_by_role("tooltip")).to_be_hidden()
        await page.route(re.compile("since="), lambda route: route.abort())
        await expect(page.get_by_role("status")).to_have_text("Disconnected")
        assert await page.evaluate(CUT_OFF, "#connection, #tasks th, #key li, dd small") == []
        assert await page.evaluate("document.documentElement.scrollWidth") == 320


async def test_an_incident_that_is_being_read_keeps_its_focus_and_its_place(page, listener):
    script = Script()
    for message in "being read", "another":
        script.fail(message)
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        read = page.locator("#incidents summary", has_text="being read")
        await read.press("Enter")
        place = await read.bounding_box()
        script.fail("being read")
        for _ in range(3):
            script.crash("the stack")
        script.run(1, worker=5)  # This makes the timeline above it taller.
        await expect(page.locator("#incidents details")).to_have_count(5)
        await expect(read).to_contain_text("×2")  # noqa: RUF001
        await expect(read).to_be_focused()
        assert (await read.bounding_box())["y"] == pytest.approx(place["y"], abs=1)
        await expect(page.locator("#incident-order")).to_have_text("3 newer above")


async def test_the_timeline_and_charts_can_be_read_by_keyboard(page, listener):
    script = Script(size=2)
    for task, worker in ("older", 0), ("newer", 0), ("below", 1):
        script.run(3, task, worker=worker)
    script.now += 1
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await expect(page.get_by_role("status")).to_have_text("Live")
        await page.get_by_role("button", name="Pause").focus()
        for key, text in [
            ("Tab", "newer. ok after 3.0 s"),
            ("ArrowLeft", "older. ok after 3.0 s"),
            ("ArrowDown", "below. ok after 3.0 s"),
            ("Tab", "1 ok"),
            ("ArrowLeft", "No task ended"),
        ]:
            await page.keyboard.press(key)
            await expect(page.locator("#spoken")).to_contain_text(text)
            await expect(page.get_by_role("tooltip")).to_be_visible()


async def test_the_labels_of_24_workers_stay_apart(page, listener):
    async with serving(live_app(Pool(size=24)), listener) as url:
        await page.goto(url)
        parts = page.locator("#lanes :is(b, small)")
        await expect(parts).to_have_count(48)
        boxes = await parts.evaluate_all("(all) => all.map((n) => n.getBoundingClientRect())")
        for a, b in itertools.combinations(boxes, 2):
            assert a["right"] + 4 <= b["left"] or a["bottom"] + 1 <= b["top"]


# Each piece of text whose contrast, as WCAG defines it, is under 4.5.
FAINT_TEXT = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colors) => {
        for (pen.fillStyle of colors) pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((level) => level / 255)
            .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) =>
        node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
    return [...document.body.querySelectorAll("*")].filter((node) => {
        const hasText = [...node.childNodes].some((child) => child.data?.trim());
        if (!hasText || !node.checkVisibility()) return false;
        const ratio = luminance(behind(node)) / luminance([getComputedStyle(node).color]);
        return Math.max(ratio, 1 / ratio) < 4.5;
    }).map((node) => node.outerHTML);
}"""


async def test_all_text_has_enough_contrast(page, listener):
    script = Script()
    script.run(1, "quiet")
    script.fail("bad")
    script.refuse("queue-depth")
    script.crash("the stack")
    script.now += 1
    async with serving(app_of(script), listener) as url:
        await page.goto(url)
        await page.locator("#incidents summary").first.click()
        for scheme in "light", "dark":
            await page.emulate_media(color_scheme=scheme)
            assert await page.evaluate(FAINT_TEXT) == []
