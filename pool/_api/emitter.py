"""`on`, typed by the event's name, for `Pool` and `Executor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

from .. import events as e
from .._engine.bus import check_name
from .._engine.core import Core

E = TypeVar("E", bound=e.Event)
Listener = Callable[[E], object]
# It gives back a listener of any event, so that decorators for several events can be stacked.
Decorator = Callable[[Listener[E]], Listener[Any]]
Unsubscribe = Callable[[], None]


class Emitter:
    _core: Core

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

        Returns the function that unsubscribes. Without `listener`, this is a decorator.
        """
        if listener is not None:
            return self._core.bus.subscribe(name, listener)
        check_name(name)

        def decorate(listener: Listener[Any]) -> Listener[Any]:
            self._core.bus.subscribe(name, listener)
            return listener

        return decorate
