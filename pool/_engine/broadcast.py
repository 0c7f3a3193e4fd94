"""Runs a callable once on every live worker, and gathers the results."""

from __future__ import annotations

from contextvars import Context
from time import monotonic
from typing import Any

from .._scheduling import errors
from .._values.arguments import Timeout
from . import readers
from .call import Call
from .core import Core
from .driver import Driver


async def broadcast(
    core: Core, fn: Any, args: tuple[Any, ...], timeout: Timeout, caller: Context
) -> dict[int, Any]:
    """`caller` is a copy of the caller's context, which an executor's loop does not run in."""
    model = core.prepare(Call(), fn, args, timeout)  # Checks the arguments, even with no worker.
    driver = core.open()
    scheduler = driver.scheduler
    caller.run(_refuse_inside_a_stream, driver)
    await driver.checkpoint()
    if not scheduler.fleet.has_a_ready_worker:
        await driver.wait_until_ready()
    if driver.closing:
        raise _closed(core, model)
    calls: dict[int, Call] = {}
    try:
        for slot in scheduler.pinned.live_workers():
            # The queue's limits are for tasks that any worker can take.
            call = calls[slot.index] = core.prepare(Call(in_batch=True), fn, args, timeout)
            call.globals = model.globals
            caller.run(core.identify, call)
            scheduler.submit_to(slot, call, monotonic())
        driver.settle()
        for call in calls.values():
            if not call.delivered:
                call.waiter = driver.loop.waiter()
                await call.waiter
    except BaseException:
        driver.cancel_calls(*calls.values())
        raise
    results = {}
    for index, call in sorted(calls.items()):
        if call.outcome == "ok":
            results[index] = call.value
        elif call.value is None:  # An executor's shutdown has withdrawn it.
            raise _closed(core, call)
        elif not isinstance(call.value, errors.WorkerGoneError):
            try:
                raise call.value
            finally:
                call.value = None  # Avoids a reference cycle through the traceback.
    return results


def _closed(core: Core, call: Call) -> Exception:
    return errors.closed(core.name, f"was closed before {call.name} could run on every worker")


def _refuse_inside_a_stream(driver: Driver) -> None:
    unfinished = driver.scheduler.unfinished
    for owner in readers.inside.get():
        if (task := unfinished.get(owner)) is not None and task.is_stream:
            raise RuntimeError(
                f"broadcast() would wait for the worker that runs the stream {task.name}, which "
                "waits for this reader. Call it outside the stream's block."
            )
