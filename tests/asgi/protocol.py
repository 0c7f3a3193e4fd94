"""The server's side of ASGI, in this process."""

import contextlib

import anyio
import httpx


async def get(app, raise_errors=True, **options):
    transport = httpx.ASGITransport(app, raise_app_exceptions=raise_errors)
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        return await client.get("/", **options)


class Lifespan:
    """`heard` has each message's type and the pool's state at that moment."""

    def __init__(self, app, pool):
        self.heard = []
        self.message = self.error = None
        self.ended = anyio.Event()
        self.scope = anyio.CancelScope()
        self._app, self._pool = app, pool
        self._answered = anyio.Event()
        self._stop = anyio.Event()
        self._script = ["lifespan.startup", "lifespan.shutdown"]

    async def _receive(self):
        if self._script[0] == "lifespan.shutdown":
            await self._stop.wait()
        return {"type": self._script.pop(0)}

    async def _send(self, message):
        self.heard.append((message["type"].removeprefix("lifespan."), self._pool.stats().state))
        self.message = message.get("message")
        self._answered.set()

    async def _run(self):
        with self.scope:
            try:
                await self._app({"type": "lifespan", "state": {}}, self._receive, self._send)
            except Exception as error:
                self.error = error
        self._answered.set()
        self.ended.set()


@contextlib.asynccontextmanager
async def lifespan(app, pool):
    run = Lifespan(app, pool)
    with anyio.fail_after(60):
        async with anyio.create_task_group() as group:
            group.start_soon(run._run)
            await run._answered.wait()
            yield run
            run._stop.set()
