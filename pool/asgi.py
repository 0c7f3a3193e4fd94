"""Ties a pool to an ASGI application's lifespan, and turns pool errors into responses."""

from __future__ import annotations

import json
import logging
import math
import sys
import traceback
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any

from ._api.pool import Pool
from ._errors import (
    NoPoolError,
    PoolClosedError,
    PoolError,
    RejectedError,
    TaskTimeoutError,
    WorkerCrashError,
)
from ._values.arguments import time_limit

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
_BODY_HEADERS = {b"content-type", b"content-length", b"content-encoding", b"transfer-encoding"}
_log = logging.getLogger("glasspool")


def get_pool(request: Connection) -> Pool:
    """The pool of a request, websocket or scope, or `NoPoolError`. Works in FastAPI's `Depends`."""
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


def _is_refusal(error: BaseException) -> bool:
    """Refusals come by the thousand under load, and have no stack worth keeping."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_refusal, error.exceptions))
    return isinstance(error, RejectedError | PoolClosedError)


class PoolMiddleware:
    """Starts `pool` before the application's own start-up, and drains it after its shutdown.

    Pool errors that the application does not handle become 503, 504, 500 and 501 responses.

    Args:
        app: The ASGI application to wrap.
        pool: What `get_pool` returns.
        manage: If false, the application opens and closes the pool itself.
        drain_timeout: Seconds that tasks get to finish at shutdown. `None` is no limit.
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
        # The scope is not copied, because outer middleware reads what the router adds to it.
        scope[_KEY] = self.pool
        if scope["type"] == "http":
            await self._http(scope, receive, send)
        elif scope["type"] == "lifespan" and self._manage and self.pool is not None:
            await _Lifespan(self.pool, self._drain_timeout, receive, send).run(self.app, scope)
        else:
            await self.app(scope, receive, send)

    async def _http(self, scope: Message, receive: Receive, send: Send) -> None:
        reply = _Reply(scope, send)
        try:
            await self.app(scope, receive, reply.send)
        except Exception as error:
            if not await self._send_error_response(reply, error):
                await reply.release()
                raise
        else:
            if reply.cause is not None and _swallowed_by_litestar(scope, reply.cause):
                await self._send_error_response(reply, reply.cause)
            else:
                await reply.release()
        finally:
            reply.cause = None  # Its traceback leads back here, and holds the task's arguments.

    async def _send_error_response(self, reply: _Reply, error: BaseException) -> bool:
        if reply.started or (response := error_response(error)) is None:
            return False
        # Neither the server nor the client will see this error, so only the log can show it.
        if not _is_refusal(error):
            _log.error("A request was answered with %d", response[0], exc_info=error)
        await reply.replace(*response)
        return True


class _Reply:
    """Holds back a 500 that is sent from the `except` block of a pool error, its `cause`.

    Frameworks send both their default error page and the response of the application's own
    handler that way. Only after the default page, which is replaced, do they raise the error again.

    `BaseHTTPMiddleware` relays a mounted application's error page from another task, where no
    error can be seen. So a mounted application's 500 of a known length is held back too.
    """

    def __init__(self, scope: Message, send: Send) -> None:
        self._scope = scope
        self.started = False
        self.cause: BaseException | None = None
        self._send = send
        self._held: list[Message] = []
        self._holding = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if message["status"] == 500:
                error = sys.exception()
                self.cause = error if error is not None and error_response(error) else None
                self._holding = self.cause is not None or self._may_be_relayed(message)
            self.started = not self._holding
        if not self._holding:
            await self._send(message)
            return
        self._held.append(message)
        if message.get("more_body") and self.cause is not None:
            await self.release()

    def _may_be_relayed(self, start: Message) -> bool:
        mounted = "app_root_path" in self._scope
        return mounted and any(name == b"content-length" for name, _ in start.get("headers", ()))

    async def release(self) -> None:
        self.started, self._holding, self.cause = True, False, None
        while self._held:
            await self._send(self._held.pop(0))

    async def replace(self, status: int, headers: dict[str, str], body: object) -> None:
        content = json.dumps(body).encode()
        own = {"content-type": "application/json", "content-length": str(len(content)), **headers}
        raw = [(name.encode(), value.encode()) for name, value in own.items()]
        # Inner middleware may have added headers that still apply, such as those for CORS.
        held = self._held[0].get("headers", ()) if self._held else ()
        raw += [(name, value) for name, value in held if name.lower() not in _BODY_HEADERS]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})
        await self._send({"type": "http.response.body", "body": content})


def _swallowed_by_litestar(scope: Message, error: BaseException) -> bool:
    """Starlette raises an unhandled error again after its 500. Litestar does not."""
    if "litestar_app" not in scope:
        return False
    route = scope.get("route_handler")
    handled = route.resolve_exception_handlers() if route else ()
    return not any(kind in handled for kind in type(error).__mro__ if issubclass(kind, PoolError))


class _Lifespan:
    """One run of the lifespan protocol. Sends the replies that the application does not."""

    def __init__(self, pool: Pool, drain: float | None, receive: Receive, send: Send) -> None:
        self._pool = pool
        self._drain_timeout = drain
        self._from_server = receive
        self._to_server = send
        self._unread: list[Message] = []
        self._last_sent: str | None = None
        self._serving = False
        self._stopping = False

    async def run(self, app: Callable[..., Awaitable[None]], scope: Message) -> None:
        self._unread.append(await self._from_server())
        try:
            await self._pool.__aenter__()
        except Exception:
            await self._send({"type": "lifespan.startup.failed", "message": traceback.format_exc()})
            raise
        try:
            await self._run_app(app, scope)
        except Exception:
            # A server goes on serving when the lifespan fails midway, so the pool does too,
            # until its event loop ends.
            if not self._serving:
                await self._pool.close(self._drain_timeout)
            raise
        except BaseException:
            await self._pool.destroy()
            raise

    async def _run_app(self, app: Callable[..., Awaitable[None]], scope: Message) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception:
            if self._last_sent:
                raise
            # Raising is how an application, such as Django, says that it has no lifespan. If it
            # has read the start-up message, it may have failed instead.
            level = logging.DEBUG if self._unread else logging.WARNING
            _log.log(level, "The application raised in its lifespan; going on", exc_info=True)
        if not self._last_sent:
            await self._send({"type": "lifespan.startup.complete"})
        if self._last_sent == "lifespan.startup.complete":
            while not self._stopping:
                await self._receive()
            await self._send({"type": "lifespan.shutdown.complete"})

    async def _receive(self) -> Message:
        message = self._unread.pop() if self._unread else await self._from_server()
        if message["type"] == "lifespan.shutdown":
            self._serving, self._stopping = False, True
        return message

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            raise RuntimeError("This application does not speak the lifespan protocol")
        self._last_sent = message["type"]
        if self._last_sent == "lifespan.startup.complete":
            self._serving = True
        elif not self._serving:
            # Close before replying, because the server may end the process right after the reply.
            await self._pool.close(self._drain_timeout)
        await self._to_server(message)
