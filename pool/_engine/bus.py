"""Delivers a pool's events to its listeners."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from time import monotonic, time
from typing import Any

from .. import events
from .._loops import cancel_scopes
from .._loops.contexts import await_in
from .._loops.loop import Callback, Loop, Waiter, nothing, wait, wake
from .call import Call

MAX_BACKLOG = 1000  # Events that may wait while an async listener is busy with an earlier one.

# Not `Event.__subclasses__()`, which would include a program's own.
NAMES = tuple(
    kind.name for kind in vars(events).values() if events.Event in getattr(kind, "__bases__", ())
)
_ABOUT_TASKS = {
    *(name for name in NAMES if name.startswith("task:")),
    *("worker:timeout", "worker:rejected", "worker:crash", "*"),
}

_log = logging.getLogger("glasspool")
_current_listener: ContextVar[_Subscription | None] = ContextVar("glasspool_listener", default=None)


class _Subscription:
    def __init__(self, name: str, listener: Callable[[Any], object], in_context: bool) -> None:
        self.name = name
        self.in_context = in_context  # Whether it is called in the context of a task's caller.
        self.listener = listener
        self.active = True
        self.errors = 0
        self.busy = False
        self.backlog: deque[tuple[Awaitable[object], Context | None]] = deque()

    def drop_backlog(self) -> int:
        count = len(self.backlog)
        while self.backlog:
            _discard(self.backlog.popleft()[0])
        return count


def _discard(awaitable: Awaitable[object]) -> None:
    if inspect.iscoroutine(awaitable):
        awaitable.close()


def _ends_this_task(error: BaseException) -> bool:
    """Whether to re-raise. Any other error is the listener's own, and would bring down trio."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return True
    if not isinstance(error, cancel_scopes.cancelled_class()):
        return False
    # On asyncio, awaiting a cancelled future raises CancelledError in a task that lives on.
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    return task is None or task.cancelling() > 0


class Bus:
    def __init__(self, pool: str) -> None:
        self.wanted: dict[str, tuple[_Subscription, ...]] = {}
        self.needs_context = False  # Whether anything could use the context of a task's caller.
        self._hooks_need_context = False
        self.errors = 0
        self.dropped = 0
        self._pool = pool
        self._hooks = _Subscription("hook", id, False)  # Not subscribed: it counts their failures.
        self._lock = threading.RLock()
        self._subscriptions: list[_Subscription] = []
        self._draining: dict[_Subscription, Callback] = {}
        self._flushers: list[Waiter] = []

    def subscribe(
        self, name: str, listener: Callable[[Any], object], in_context: bool = True
    ) -> Callable[[], None]:
        check_name(name)
        if not callable(listener):
            raise TypeError(f"A listener is a callable, not {type(listener).__name__}")
        subscription = _Subscription(name, listener, in_context and name in _ABOUT_TASKS)

        def unsubscribe() -> None:
            subscription.active = False
            self._index()

        self._index(subscription)
        return unsubscribe

    def _index(self, *added: _Subscription) -> None:
        with self._lock:
            self._subscriptions = [s for s in (*self._subscriptions, *added) if s.active]
            for name in NAMES:
                if matching := tuple(s for s in self._subscriptions if s.name in (name, "*")):
                    self.wanted[name] = matching
                else:
                    self.wanted.pop(name, None)
            listeners_need_it = any(s.in_context for s in self._subscriptions)
            self.needs_context = listeners_need_it or self._hooks_need_context

    def keep_context_for_hooks(self, needed: bool) -> None:
        self._hooks_need_context = needed
        self._index()

    def publish(
        self, kind: type[events.Event], fields: dict[str, Any], loop: Loop, call: Call | None = None
    ) -> None:
        """`call` is the task that the event is about."""
        if not (subscriptions := self.wanted.get(kind.name)):
            return
        fields["pool"] = self._pool
        fields["time"] = time()
        # A frozen dataclass's own __init__ would cost more than the rest of a task's dispatch.
        event = object.__new__(kind)
        object.__setattr__(event, "__dict__", fields)
        for subscription in subscriptions:
            if subscription.active:
                try:
                    if subscription.in_context and call is not None:
                        context = call.copy_caller_context()
                        result = context.run(subscription.listener, event)
                    else:
                        context, result = None, subscription.listener(event)
                    if result is not None and inspect.isawaitable(result):
                        self._defer(subscription, result, context, loop)
                except KeyboardInterrupt:
                    raise
                except BaseException:
                    self._failed(subscription)

    def hook_failed(self) -> None:
        """Call while handling an exception from a hook."""
        self._failed(self._hooks)

    def _failed(self, subscription: _Subscription) -> None:
        self.errors += 1
        subscription.errors += 1
        count = subscription.errors
        # A listener that fails on every task must not flood the log.
        if count <= 10 or count.bit_count() == 1:
            what = "hook" if subscription is self._hooks else f"{subscription.name!r} listener"
            _log.exception("A %s of pool %r raised (failure %d)", what, self._pool, count)

    def _defer(
        self,
        subscription: _Subscription,
        work: Awaitable[object],
        context: Context | None,
        loop: Loop,
    ) -> None:
        # A listener that has had no turn yet is not slow, however large the burst.
        if subscription.busy and len(subscription.backlog) >= MAX_BACKLOG:
            self.dropped += 1
            _discard(work)
            return
        subscription.backlog.append((work, context))
        if subscription not in self._draining:

            def drained() -> None:
                if self._draining.get(subscription) is cancel:
                    self._stop(subscription)

            cancel = loop.spawn(lambda: self._drain(subscription, drained), then=drained)
            if cancel is nothing:
                self.dropped += subscription.drop_backlog()
            else:
                self._draining[subscription] = cancel

    async def _drain(self, subscription: _Subscription, stop: Callback) -> None:
        _current_listener.set(subscription)
        subscription.busy = True
        while subscription.backlog:
            work, context = subscription.backlog.popleft()
            try:
                if context is not None:
                    context.run(_current_listener.set, subscription)
                    work = await_in(context, work)
                await work
            except BaseException as error:
                if _ends_this_task(error):
                    raise
                self._failed(subscription)
        # Not left to the task's `then`, which runs later and would drop an event that came between.
        stop()

    def _stop(self, subscription: _Subscription) -> None:
        self._draining.pop(subscription, None)
        subscription.busy = False
        self.dropped += subscription.drop_backlog()
        while self._flushers:
            wake(self._flushers.pop())

    async def flush(self, loop: Loop, grace: float) -> None:
        """Give async listeners a moment to catch up, then cancel those that have not."""
        deadline = monotonic() + grace
        try:
            while self._draining.keys() - {_current_listener.get()} and monotonic() < deadline:
                self._flushers.append(waiter := loop.waiter())
                await wait(loop, waiter, deadline - monotonic())
        finally:
            self.cancel_listeners()

    def cancel_listeners(self) -> None:
        for subscription in self._draining.keys() - {_current_listener.get()}:
            cancel = self._draining[subscription]
            self._stop(subscription)
            try:
                cancel()
            except RuntimeError:
                continue  # Its event loop has closed.


def check_name(name: str) -> None:
    if name != "*" and name not in NAMES:
        raise ValueError(f"There is no event {name!r}. The events are {', '.join(NAMES)} and *.")
