"""Ties a pool to an ASGI application's lifespan, and turns pool errors into responses."""

from __future__ import annotations

import json
import logging
import math
import sys
import traceback
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from ._errors import (
    NoPoolError,
    PoolClosedError,
    RejectedError,
    TaskTimeoutError,
    WorkerCrashError,
)
from ._options import time_limit
from ._pool import Pool

__all__ = ["PoolMiddleware", "error_response", "get_pool"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

if TYPE_CHECKING:
    Connection = Any
else:
    # FastAPI decides what to pass to a dependency from this annotation.
    try:
        from starlette.requests import HTTPConnection as Connection
    except ImportError:
        Connection = Any

_KEY = "glasspool.pool"
_log = logging.getLogger("glasspool")


def get_pool(request: Connection) -> Pool:
    """The middleware's pool, given a request, a websocket or a scope. A FastAPI dependency too."""
    scope: Any = getattr(request, "scope", request)
    pool: Pool | None = scope.get(_KEY)
    if pool is None:
        raise NoPoolError("This request has no pool. Add PoolMiddleware(app, pool=Pool()).")
    return pool


def error_response(error: BaseException) -> tuple[int, dict[str, str], dict[str, str]] | None:
    """The status, headers and JSON body for a pool error, or None for any other."""
    if isinstance(error, BaseExceptionGroup):
        responses = [error_response(member) for member in error.exceptions]
        return responses[0] if all(responses) else None
    if isinstance(error, RejectedError):
        retry = {"retry-after": str(max(1, math.ceil(error.retry_after)))}
        return 503, retry, {"error": error.reason, "detail": "The server is busy. Retry later."}
    if isinstance(error, PoolClosedError):
        return 503, {"retry-after": "1"}, {"error": "closed", "detail": "The server is stopping."}
    if isinstance(error, TaskTimeoutError):
        return 504, {}, {"error": "timeout", "detail": "The work took too long."}
    if isinstance(error, WorkerCrashError):
        return 500, {}, {"error": "crash", "detail": "The worker process failed."}
    if isinstance(error, NoPoolError):
        return 501, {}, {"error": "no-pool", "detail": "This server has no worker pool."}
    return None


class PoolMiddleware:
    """Starts `pool` before the application's own start-up, and drains it after its shutdown.

    With `manage=False` the application opens and closes the pool itself.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        pool: Pool | None = None,
        *,
        manage: bool = True,
        drain_timeout: float | None = 25,
    ) -> None:
        if pool is not None and not isinstance(pool, Pool):
            raise TypeError(f"pool must be a glasspool.Pool or None, not {type(pool).__name__}")
        self.app = app
        self.pool = pool
        self._manage = manage
        self._drain_timeout = time_limit("drain_timeout", drain_timeout, zero=True)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" and self._manage and self.pool is not None:
            await self._lifespan(self.pool, scope, receive, send)
            return
        # In place: outer middleware reads what the router adds to this same scope.
        scope[_KEY] = self.pool
        if scope["type"] == "http":
            await self._http(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _http(self, scope: Message, receive: Receive, send: Send) -> None:
        # Starlette sends a 500 and then re-raises, so one is held until the error is known.
        held: list[Message] = []
        started = False

        async def release() -> None:
            nonlocal started
            while held:
                started = True
                await send(held.pop(0))

        async def hold_a_500(message: Message) -> None:
            nonlocal started
            if message.get("status") == 500 and not started:
                held.append(message)
            elif held:
                held.append(message)
                if message.get("more_body") or not _is_handling_a_pool_error():
                    await release()
            else:
                started = True
                await send(message)

        try:
            await self.app(scope, receive, hold_a_500)
        except Exception as error:
            if started or (response := error_response(error)) is None:
                await release()
                raise
            if response[0] != 503 and not (self.pool and self.pool._observer):
                _log.error("A request was answered with %d", response[0], exc_info=error)
            await _respond(send, *response)
        else:
            await release()

    async def _lifespan(self, pool: Pool, scope: Message, receive: Receive, send: Send) -> None:
        startup = await receive()
        try:
            await pool.__aenter__()
        except Exception:
            await send({"type": "lifespan.startup.failed", "message": traceback.format_exc()})
            raise
        pending, sent = [startup], []

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        async def close_before_the_end(message: Message) -> None:
            if not str(message["type"]).startswith("lifespan."):
                raise RuntimeError("This application does not speak the lifespan protocol")
            sent.append(message["type"])
            if message["type"] != "lifespan.startup.complete":
                await pool.close(self._drain_timeout)
            await send(message)

        try:
            try:
                await self.app(scope, replay, close_before_the_end)
            except Exception:
                if sent:
                    raise
                # The protocol's way for an application, such as Django, to decline it.
                _log.debug("The application declined the lifespan protocol", exc_info=True)
            if not sent:
                await close_before_the_end({"type": "lifespan.startup.complete"})
            if sent[-1] == "lifespan.startup.complete":
                await receive()
                await close_before_the_end({"type": "lifespan.shutdown.complete"})
        finally:
            await pool.destroy()


def _is_handling_a_pool_error() -> bool:
    error = sys.exception()
    return error is not None and error_response(error) is not None


async def _respond(send: Send, status: int, headers: dict[str, str], body: object) -> None:
    content = json.dumps(body).encode()
    headers = {"content-type": "application/json", "content-length": str(len(content)), **headers}
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": raw})
    await send({"type": "http.response.body", "body": content})
