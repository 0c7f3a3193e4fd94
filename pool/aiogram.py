"""Ties a pool to the life of an aiogram dispatcher."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from aiogram import Dispatcher, Router
from aiogram.dispatcher.event.event import EventObserver
from aiohttp import web

from ._api.pool import Pool
from ._values.arguments import time_limit
from ._values.timing import NEVER

__all__ = ["install"]

_CLEANUP_WAIT = 1.0  # For the `finally` blocks of handlers that were cancelled.

_log = logging.getLogger("glasspool")


def install(
    dispatcher: Dispatcher, pool: Pool, manage: bool = True, *, drain_timeout: float | None = 25
) -> None:
    """Give handlers a `pool` argument, and let those in flight finish when the bot stops.

    The pool starts before the bot's startup hooks and closes after its shutdown hooks, unless
    `manage` is false. Handlers and tasks together get `drain_timeout` seconds to finish.
    """
    if not isinstance(dispatcher, Dispatcher):
        raise TypeError(f"dispatcher must be a Dispatcher, not {type(dispatcher).__name__}")
    if not isinstance(pool, Pool):
        raise TypeError(f"pool must be a glasspool.Pool, not {type(pool).__name__}")
    limit = time_limit("drain_timeout", drain_timeout, zero=True)
    if dispatcher.get("pool", pool) is not pool:
        raise ValueError("The dispatcher already gives handlers another `pool`. Rename that one.")
    dispatcher["pool"] = pool

    updates = _Updates()
    # Tracking goes outermost, to cover error handlers and updates that wait for a chat's lock.
    middlewares = dispatcher.update.outer_middleware
    others = list(middlewares[:])
    middlewares.register(updates.track)
    for middleware in others:
        middlewares.unregister(middleware)
        middlewares.register(middleware)

    deadline = NEVER
    last_router = Router(name="glasspool")

    async def start(app: object = None) -> None:
        nonlocal deadline
        deadline = NEVER
        # A webhook's request handler closes the bot's session in a hook of the web application,
        # which may come before the dispatcher's own shutdown.
        if isinstance(app, web.Application) and not app.on_shutdown.frozen:
            app.on_shutdown.insert(0, lambda _: drain())
        if manage:
            await pool.__aenter__()

    async def drain() -> None:
        nonlocal deadline
        deadline = min(deadline, monotonic() + limit)
        # This router is included only now, so that its hook runs after every other router's.
        if manage and last_router.parent_router is None:
            dispatcher.include_router(last_router)
        await updates.finish(deadline)

    @last_router.shutdown()
    async def close() -> None:
        await pool.close(_left_until(deadline))

    _register_first(dispatcher.startup, start)
    # Handlers must finish before other hooks close what they use, such as the FSM storage.
    _register_first(dispatcher.shutdown, drain)


def _register_first(hooks: EventObserver, hook: Callable[[], Awaitable[None]]) -> None:
    hooks.register(hook)
    hooks.handlers.insert(0, hooks.handlers.pop())


def _left_until(deadline: float) -> float | None:
    return None if deadline == NEVER else max(deadline - monotonic(), 0)


class _Updates:
    """The updates being handled. aiogram itself does not wait for them when it stops."""

    def __init__(self) -> None:
        self._pending: set[asyncio.Future[Any]] = set()

    async def track(
        self, handler: Callable[..., Awaitable[Any]], update: Any, data: dict[str, Any]
    ) -> Any:
        # Wait for the whole asyncio task if aiogram made it, because it goes on to send the
        # handler's reply. A task of the application's that calls `feed_update` may never end.
        task = _task_of_aiogram()
        handled = task or asyncio.get_running_loop().create_future()
        if handled not in self._pending:
            self._pending.add(handled)
            handled.add_done_callback(self._pending.discard)
        try:
            return await handler(update, data)
        finally:
            if task is None:
                handled.cancel()

    async def finish(self, deadline: float) -> None:
        while self._pending and (left := _left_until(deadline)) != 0:
            await asyncio.wait(self._pending, timeout=left)
        if late := [handled for handled in self._pending if not handled.done()]:
            _log.warning("Gave up on %d update(s) still being handled at drain_timeout", len(late))
            for handled in late:
                handled.cancel()
            await asyncio.wait(late, timeout=_CLEANUP_WAIT)


def _task_of_aiogram() -> asyncio.Task[Any] | None:
    task = asyncio.current_task()
    frame = task and getattr(task.get_coro(), "cr_frame", None)
    return task if frame and frame.f_globals.get("__name__", "").startswith("aiogram.") else None
