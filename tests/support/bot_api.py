"""A stand-in for Telegram's Bot API on loopback: the methods that a photo bot needs."""

import asyncio
import contextlib
import itertools

from aiohttp import web

TOKEN = "1:test"
CHAT = {"id": 7, "type": "private"}


@contextlib.asynccontextmanager
async def serving(app):
    """Serves an aiohttp application on a free port, and gives its address."""
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class BotApi:
    def __init__(self):
        self.replies = asyncio.Queue()  # The text or the photo of each.
        self.download_began = asyncio.Event()
        self.may_download = asyncio.Event()
        self.may_download.set()
        self._unconfirmed = []
        self._arrived = asyncio.Event()
        self._files = {}
        self._ids = itertools.count(1)
        self.app = web.Application()
        self.app.router.add_post(f"/bot{TOKEN}/{{method}}", self._call)
        self.app.router.add_get(f"/file/bot{TOKEN}/{{id}}", self._download)

    def _message(self, **content):
        return {"message_id": next(self._ids), "date": 1, "chat": CHAT, **content}

    def update(self, **content):
        return {"update_id": next(self._ids), "message": self._message(**content)}

    def photo(self, content):
        self._files[name := str(next(self._ids))] = content
        return [{"file_id": name, "file_unique_id": name, "width": 1, "height": 1}]

    def user_sends(self, content):
        message = {"text": content} if isinstance(content, str) else {"photo": self.photo(content)}
        self._unconfirmed.append(self.update(**message))
        self._arrived.set()

    async def _updates_from(self, offset):
        """As Telegram does, it sends an update again until a later offset confirms it."""
        self._unconfirmed = [each for each in self._unconfirmed if each["update_id"] >= offset]
        while not self._unconfirmed:
            self._arrived.clear()
            await self._arrived.wait()
        return self._unconfirmed

    async def _call(self, request):
        form = await request.post()
        match request.match_info["method"]:
            case "getMe":
                result = {"id": 1, "is_bot": True, "first_name": "Test"}
            case "getUpdates":
                result = await self._updates_from(int(form.get("offset", 0)))
            case "getFile":
                result = dict.fromkeys(["file_id", "file_unique_id", "file_path"], form["file_id"])
            case "sendMessage":
                self.replies.put_nowait(form["text"])
                result = self._message()
            case "sendPhoto":
                with form[form["photo"].removeprefix("attach://")].file as file:
                    self.replies.put_nowait(file.read())
                result = self._message()
            case _:
                raise web.HTTPNotFound
        return web.json_response({"ok": True, "result": result})

    async def _download(self, request):
        self.download_began.set()
        await self.may_download.wait()
        return web.Response(body=self._files[request.match_info["id"]])
