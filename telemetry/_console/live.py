"""`glasspool live`: one live page for the pools of every program."""

import asyncio
import secrets
import socket
from typing import Any

import uvicorn

from .._live.app import LiveApp
from .answers import LOOP_WAIT
from .client import CommandError, ask_all, why_no_pools
from .text import Json, blocking_line

_SUMMARY_WAIT = LOOP_WAIT + 1.0  # Every poll waits this long for a program that does not answer.


def _tab(pool: Json) -> Json:
    tab = {key: pool[key] for key in ("name", "health")}
    if pool["loop_blocked"]:
        tab |= {"health": "blocked", "line": blocking_line(pool)}
    return tab


def _page_data(pid: int | None, name: str | None, query: dict[str, str]) -> dict[str, Any]:
    try:
        answers = ask_all(pid, {"command": "summary", "pool": name}, _SUMMARY_WAIT)
    except CommandError as error:
        raise LookupError(str(error)) from None
    pools = [
        (program, index, _tab(summary) | {"pid": program.pid})
        for program, answer in answers.items()
        for index, summary in enumerate(answer.get("pools", ()))
    ]
    if not pools:
        problem = next((a["error"] for a in answers.values() if "error" in a), None)
        raise LookupError(problem or why_no_pools(pid, name, _SUMMARY_WAIT))
    chosen = int(query.get("pool", 0))
    chosen = chosen if 0 <= chosen < len(pools) else 0
    program, index, _ = pools[chosen]
    answer = program.ask({"command": "page", "pool": name, "query": query | {"pool": str(index)}})
    if not answer.get("page"):
        raise LookupError(answer.get("error", "The pool has closed."))
    return {**answer["page"], "pools": [summary for *_, summary in pools], "pool": chosen}


def serve(pid: int | None, name: str | None, port: int) -> None:
    """Other users and web sites can reach a loopback port, so the page's path is a secret."""
    secret = f"/{secrets.token_urlsafe(16)}/"
    page = LiveApp(lambda query: asyncio.to_thread(_page_data, pid, name, query))

    async def app(scope: Any, receive: Any, send: Any) -> None:
        if secrets.compare_digest(scope["raw_path"], secret.encode()):
            await page(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 404, "headers": []})
        await send({"type": "http.response.body", "body": b"Open the address that was printed."})

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on port {port}: {error}") from None
    with listener:
        port = listener.getsockname()[1]
        print(f"The live page is at http://127.0.0.1:{port}{secret}", flush=True)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="warning", workers=1)
        uvicorn.Server(config).run([listener])
