from collections.abc import Callable
from typing import Generic, TypeVar, assert_type

from glasspool import Pool, events

E = TypeVar("E")

pool = Pool()


class Listener(Generic[E]):
    def __call__(self, event: E) -> None: ...


pool.on("pool:started", Listener[events.PoolStarted]())
pool.on("pool:closed", Listener[events.PoolClosed]())
pool.on("worker:ready", Listener[events.WorkerReady]())
pool.on("worker:crash", Listener[events.WorkerCrash]())
pool.on("worker:timeout", Listener[events.WorkerTimeout]())
pool.on("worker:exit", Listener[events.WorkerExit]())
pool.on("worker:respawned", Listener[events.WorkerRespawned]())
pool.on("worker:dead", Listener[events.WorkerDead]())
pool.on("worker:rejected", Listener[events.WorkerRejected]())
pool.on("task:queued", Listener[events.TaskQueued]())
pool.on("task:started", Listener[events.TaskStarted]())
pool.on("task:progress", Listener[events.TaskProgress]())
pool.on("task:finished", Listener[events.TaskFinished]())
assert_type(pool.on("*", lambda event: event.name), Callable[[], None])

pool.on("worker:ready", lambda event: event.cause)  # type: ignore[call-overload]
pool.on("*", lambda event: event.worker)  # type: ignore[call-overload]
pool.on("worker:exit", Listener[events.WorkerCrash]())  # type: ignore[call-overload]
pool.on("worker:crashed")  # type: ignore[call-overload]


@pool.on("task:finished")
async def finished(event: events.TaskFinished) -> None:
    assert_type(event.error, events.ErrorInfo | None)
    print(event.cause)  # type: ignore[attr-defined]
    event.duration = 0  # type: ignore[misc]
    if event.outcome == "failed":  # type: ignore[comparison-overlap]
        pass


@pool.on("worker:dead")  # type: ignore[arg-type]
def mismatched(event: events.WorkerCrash) -> None:
    pass


@pool.on("worker:ready")
@pool.on("worker:exit")
def stacked(event: events.WorkerReady | events.WorkerExit) -> None:
    pass
