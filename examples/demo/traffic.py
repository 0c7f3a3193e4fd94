"""The load driver: a minute of calm, overload, timeouts and crashes, over and over."""

import asyncio
import contextlib
import io
import random
from collections import Counter
from dataclasses import dataclass

import httpx
from PIL import Image, ImageOps


def _photo(width: int, height: int) -> bytes:
    fractal = Image.effect_mandelbrot((400, 300), (-2, -1.1, 0.9, 1.1), 40)
    picture = ImageOps.colorize(fractal, "navy", "gold").resize((width, height))
    picture.save(output := io.BytesIO(), "JPEG")
    return output.getvalue()


@dataclass(frozen=True)
class Callers:
    """`count` callers that each post `body`, await the answer, rest about `rest` s, and repeat."""

    path: str
    body: bytes = b""
    count: int = 1
    rest: float = 1


@dataclass(frozen=True)
class Scene:
    title: str
    seconds: float
    callers: tuple[Callers, ...]


PHOTO = _photo(2000, 1500)
PASSWORD = b"correct horse battery staple"

_USUAL = (
    Callers("/thumbnail", PHOTO, count=3, rest=0.4),
    Callers("/hash", PASSWORD, rest=2),
    Callers("/thumbnail", PHOTO[: len(PHOTO) // 2], rest=8),
)
CALM = Scene("calm traffic", 7, _USUAL)
CRASHES = Scene("tasks that crash their workers", 7, (*_USUAL, Callers("/crash", rest=3)))
HANGS = Scene("tasks that hang", 7, (*_USUAL, Callers("/hang", rest=2)))
# More callers than the queue has places.
FLOOD = Scene("a flood of quick tasks", 7, (Callers("/thumbnail", PHOTO, count=80, rest=0.2),))
# Few enough for the queue, but the last in line would wait too long.
RUSH = Scene("a rush of slow tasks", 7, (Callers("/hash", PASSWORD, count=32, rest=0.5),))

SCRIPT = (CALM, CRASHES, CALM, FLOOD, CALM, HANGS, CALM, RUSH)


class Traffic:
    """`seen` counts answers: ok, error, timeout, crash, queue-depth and queue-wait."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.seen: Counter[str] = Counter()

    async def loop(self, stop: asyncio.Event) -> None:
        while True:
            for scene in SCRIPT:
                if stop.is_set():
                    return
                print(f"-- {scene.title}", flush=True)
                await self.play(scene, stop)

    async def play(self, scene: Scene, stop: asyncio.Event) -> None:
        """Returns when the scene is over or `stop` is set, and every request has its answer."""
        over = asyncio.Event()
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        async with (
            httpx.AsyncClient(base_url=self.url, limits=limits, timeout=60, trust_env=False) as web,
            asyncio.TaskGroup() as group,
        ):
            for callers in scene.callers:
                for _ in range(callers.count):
                    group.create_task(self._call(web, callers, over))
            await wait(stop, scene.seconds)
            over.set()

    async def _call(self, web: httpx.AsyncClient, callers: Callers, over: asyncio.Event) -> None:
        while True:
            response = await web.post(callers.path, content=callers.body)
            if response.is_server_error:
                self.seen[response.json()["error"]] += 1
            else:
                self.seen["ok" if response.is_success else "error"] += 1
            if await wait(over, callers.rest * random.uniform(0.5, 1.5)):
                return


async def wait(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
