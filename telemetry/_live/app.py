"""`live_app`: serves the live page, and the data that it polls for.

Both come from one URL and differ only in the query, so the page needs no idea of where it is
mounted. Every response ends at once, so none can hold up a server's shutdown.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import os
import re
import time
import weakref
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl

from .._shared import answer_non_http, check_pool
from .data import page_data
from .history import History

if TYPE_CHECKING:
    from ... import Executor, Pool


class _Response(NamedTuple):
    status: int
    body: str
    type: str = "text/plain"
    policy: str = ""


@functools.cache
def _page() -> _Response:
    """index.html with its scripts and styles inlined, and a policy that allows only those."""
    folder = resources.files(__package__) / "static"
    hashes = {"script": "", "style": ""}

    def inline(match: re.Match[str]) -> str:
        tag = "script" if match[1] else "style"
        name = match[1] or match[2]
        # Saved profiles use the same script, so it is in the pool's own package.
        home = resources.files("glasspool") if name == "flame_graph.js" else folder
        text = (home / name).read_text("utf-8")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        hashes[tag] += f" 'sha256-{digest}'"
        return f"<{tag}>{text}</{tag}>"

    assets = r'<script src="(.+?)"></script>|<link rel="stylesheet" href="(.+?)">'
    html = re.sub(assets, inline, (folder / "index.html").read_text("utf-8"))
    policy = (
        f"; script-src{hashes['script']}; style-src{hashes['style']}; connect-src 'self'"
        "; img-src data:; require-trusted-types-for 'script'"
    )
    return _Response(200, html, "text/html", policy)


def _is_past_the_mount(scope: Any) -> bool:
    """Only a Starlette mount is known to say where it ends. Elsewhere, any path gets the page."""
    if "app_root_path" not in scope or hasattr(scope.get("route"), "endpoint"):
        return False
    # A proxy may have stripped the application's own root from the path.
    root, path = scope["root_path"], scope["path"]
    root = root if path.startswith(root) else root.removeprefix(scope["app_root_path"])
    return bool(path.removeprefix(root).strip("/"))


class LiveApp:
    """What `live_app` returns.

    `source` answers a poll's query as `page_data` does. It raises `ValueError` for a bad query, and
    `LookupError` if there is no pool to show.
    """

    def __init__(self, source: Callable[[dict[str, str]], Awaitable[dict[str, Any]]]) -> None:
        self._source = source
        self._made = time.time_ns()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await answer_non_http(scope, receive, send)
            return
        response = await self._answer(scope)
        body = response.body.encode()
        headers = {
            "allow": "GET, HEAD",
            "cache-control": "no-store",
            "content-length": str(len(body)),
            "content-security-policy": "default-src 'none'; base-uri 'none'; form-action 'none'"
            f"; frame-ancestors 'self'{response.policy}",
            "content-type": f"{response.type}; charset=utf-8",
            "x-content-type-options": "nosniff",
        }
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": response.status, "headers": encoded})
        await send(
            {"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else body}
        )

    async def _answer(self, scope: Any) -> _Response:
        if _is_past_the_mount(scope):
            return _Response(404, "Not Found")
        if scope["method"] not in ("GET", "HEAD"):
            return _Response(405, "The live page is read-only.")
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        return await self._data(query) if "since" in query else _page()

    async def _data(self, query: dict[str, str]) -> _Response:
        # A restarted container has the same pid, and forks of one master have the same `_made`.
        process = f"{os.getpid()}-{self._made}"
        if query.get("process", process) != process:
            return _Response(409, "This is another server process.")
        try:
            data = await self._source(query) | {"process": process}
        except ValueError as error:
            return _Response(400, str(error))
        except LookupError as error:
            return _Response(503, str(error))
        return _Response(200, json.dumps(data, separators=(",", ":")), "application/json")


def live_app(*pools: Pool | Executor) -> LiveApp:
    """An ASGI application that shows these pools live, under any mount path.

    It records from this call on. It shows stacks and error messages, and has no access control
    of its own.
    """
    if not pools:
        raise TypeError("live_app needs at least one Pool or Executor")
    for pool in pools:
        check_pool(pool)
    by_pool = {pool: History() for pool in pools}
    histories = list(by_pool.values())

    async def source(query: dict[str, str]) -> dict[str, Any]:
        return page_data(histories, query)

    app = LiveApp(source)
    # An application factory may make many apps around one long-lived pool.
    for pool, history in by_pool.items():
        weakref.finalize(app, pool.attach(history))
    return app
