"""What `Pool` and `Executor` have in common."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from .._in_worker import is_worker
from .._values.arguments import whole

# The engine is imported only once there is a pool: see `internals`.
if TYPE_CHECKING:
    from .. import events as e
    from .._engine.core import Core
    from .._values.stats import PoolStats, TaskStats
    from ..hooks import Hook

E = TypeVar("E", bound="e.Event")
Listener = Callable[[E], object]
# It returns a listener of any event, so that decorators for several events can be stacked.
Decorator = Callable[[Listener[E]], Listener[Any]]
Unsubscribe = Callable[[], None]


class PoolBase:
    _core: Core

    def _offer_to_console_if_asked(self) -> None:
        is_asked = os.environ.get("GLASSPOOL_CONSOLE", "").lower() in ("1", "true", "yes", "on")
        if is_asked and not is_worker():
            # By name and only on request, so that a pool needs nothing of telemetry otherwise.
            instrument = import_module("glasspool.telemetry").instrument
            instrument(self, metrics=False, traces=False, logs=False, console=True)

    @property
    def name(self) -> str:
        """The `pool` label in all telemetry."""
        return self._core.name

    @property
    def size(self) -> int:
        """The most workers that the pool runs."""
        return self._core.size

    def stats(self) -> PoolStats:
        """A snapshot of the pool's state, counts and workers. It is safe from any thread."""
        from .._engine.view import full_stats

        return full_stats(self._core)

    def tasks(self) -> list[TaskStats]:
        """A snapshot of the waiting and running tasks, oldest first. It is safe from any thread."""
        from .._engine.task_list import list_tasks

        return list_tasks(self._core.driver)

    def abort(self, task_id: int) -> bool:
        """Stop a task as a cancel does, and raise `TaskAbortedError` in its caller.

        Returns false if this pool has no such task, or it has ended. It is safe from any thread.
        From another thread than the pool's, a task that is just finishing may keep its result.
        """
        from .._engine.task_list import abort_task

        return abort_task(self._core.driver, whole("task_id", task_id))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} of {self.size}, {self.stats().state}>"

    def __reduce__(self) -> Any:
        raise TypeError("a pool cannot be sent to a worker; a task can construct its own")

    @overload
    def on(self, name: Literal["pool:started"]) -> Decorator[e.PoolStarted]: ...
    @overload
    def on(
        self, name: Literal["pool:started"], listener: Listener[e.PoolStarted]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["pool:closed"]) -> Decorator[e.PoolClosed]: ...
    @overload
    def on(self, name: Literal["pool:closed"], listener: Listener[e.PoolClosed]) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:ready"]) -> Decorator[e.WorkerReady]: ...
    @overload
    def on(
        self, name: Literal["worker:ready"], listener: Listener[e.WorkerReady]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:crash"]) -> Decorator[e.WorkerCrash]: ...
    @overload
    def on(
        self, name: Literal["worker:crash"], listener: Listener[e.WorkerCrash]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:timeout"]) -> Decorator[e.WorkerTimeout]: ...
    @overload
    def on(
        self, name: Literal["worker:timeout"], listener: Listener[e.WorkerTimeout]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:exit"]) -> Decorator[e.WorkerExit]: ...
    @overload
    def on(self, name: Literal["worker:exit"], listener: Listener[e.WorkerExit]) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:respawned"]) -> Decorator[e.WorkerRespawned]: ...
    @overload
    def on(
        self, name: Literal["worker:respawned"], listener: Listener[e.WorkerRespawned]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:dead"]) -> Decorator[e.WorkerDead]: ...
    @overload
    def on(self, name: Literal["worker:dead"], listener: Listener[e.WorkerDead]) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["worker:rejected"]) -> Decorator[e.WorkerRejected]: ...
    @overload
    def on(
        self, name: Literal["worker:rejected"], listener: Listener[e.WorkerRejected]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["task:queued"]) -> Decorator[e.TaskQueued]: ...
    @overload
    def on(self, name: Literal["task:queued"], listener: Listener[e.TaskQueued]) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["task:started"]) -> Decorator[e.TaskStarted]: ...
    @overload
    def on(
        self, name: Literal["task:started"], listener: Listener[e.TaskStarted]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["task:progress"]) -> Decorator[e.TaskProgress]: ...
    @overload
    def on(
        self, name: Literal["task:progress"], listener: Listener[e.TaskProgress]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["task:finished"]) -> Decorator[e.TaskFinished]: ...
    @overload
    def on(
        self, name: Literal["task:finished"], listener: Listener[e.TaskFinished]
    ) -> Unsubscribe: ...
    @overload
    def on(self, name: Literal["*"]) -> Decorator[e.Event]: ...
    @overload
    def on(self, name: Literal["*"], listener: Listener[e.Event]) -> Unsubscribe: ...
    def on(self, name: str, listener: Listener[Any] | None = None) -> Any:
        """Call `listener` with each event of this name, or with all for "*".

        The names are in `glasspool.events`. A listener runs on the pool's event loop, so it must
        not block. It may be `async def`.

        Returns the function that unsubscribes. Without `listener`, this is a decorator.
        """
        from .._engine.bus import check_name

        if listener is not None:
            return self._core.bus.subscribe(name, listener)
        check_name(name)

        def decorate(listener: Listener[Any]) -> Listener[Any]:
            self._core.bus.subscribe(name, listener)
            return listener

        return decorate

    def attach(self, hook: Hook) -> Callable[[], None]:
        """Connect an exporter's `glasspool.hooks.Hook`. Returns the function that detaches it."""
        from .._engine.view import View

        return View(self._core, hook).detach
