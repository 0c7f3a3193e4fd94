from collections.abc import Callable
from typing import TypeVar, assert_type

from glasspool import Pool, events

E = TypeVar("E")

pool = Pool()


def listener_of(kind: type[E]) -> Callable[[E], None]:
    return print


pool.on("pool:started", listener_of(events.PoolStarted))
pool.on("pool:closed", listener_of(events.PoolClosed))
pool.on("worker:ready", listener_of(events.WorkerReady))
pool.on("worker:crash", listener_of(events.WorkerCrash))
pool.on("worker:timeout", listener_of(events.WorkerTimeout))
pool.on("worker:exit", listener_of(events.WorkerExit))
pool.on("worker:respawned", listener_of(events.WorkerRespawned))
pool.on("worker:dead", listener_of(events.WorkerDead))
pool.on("worker:rejected", listener_of(events.WorkerRejected))
pool.on("task:queued", listener_of(events.TaskQueued))
pool.on("task:started", listener_of(events.TaskStarted))
pool.on("task:finished", listener_of(events.TaskFinished))
assert_type(pool.on("*", lambda event: event.name), Callable[[], None])

pool.on("worker:ready", lambda event: event.cause)  # type: ignore[call-overload]
pool.on("*", lambda event: event.worker)  # type: ignore[call-overload]
pool.on("worker:exit", listener_of(events.WorkerCrash))  # type: ignore[arg-type]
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
