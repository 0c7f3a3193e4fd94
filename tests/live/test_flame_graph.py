"""A saved flame graph in Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from glasspool import Profile
from support.programs import require

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

MARKUP = "</script><!--<img src=x onerror=alert(1)>{script}"


async def test_boxes_are_as_wide_as_their_time_and_names_stay_text(tmp_path):
    stacks = {(MARKUP, "slow (/app/a.py:3)"): 3.0, (MARKUP, "quick (/app/a.py:4)"): 1.0}
    Profile(stacks, 4.0).save(tmp_path / "p.html")
    arguments = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=require("chromium"), args=arguments
        )
        page, requests = await browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        await page.goto((tmp_path / "p.html").as_uri())

        async def width(name):
            return (await page.get_by_role("button", name=name, exact=True).bounding_box())["width"]

        whole = await width(MARKUP)
        assert await width("slow (a.py:3)") == pytest.approx(0.75 * whole, abs=2)
        await page.get_by_role("button", name="quick").press("Enter")
        await expect(page.locator("p")).to_have_text("quick (/app/a.py:4): 1.00 s, 25.0%")
        assert await width("quick (a.py:4)") == whole
        assert len(requests) == 1
        await browser.close()
