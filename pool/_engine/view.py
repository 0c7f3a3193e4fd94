"""A pool as seen from outside: its `stats()`, and the `hooks.PoolView` of each attached hook."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from .._loops.loop import Callback, nothing
from .._values.arguments import finite_seconds
from .._values.profile import Profile
from .._values.stats import PoolStats, TaskStats
from .._values.timing import NEVER
from ..hooks import Hook
from .call import Call
from .core import Core
from .hooks import Hooks
from .task_list import abort_task, list_tasks, oldest_wait, unfinished


def full_stats(core: Core) -> PoolStats:
    """The scheduler's counts, with the pool's limits, its shared memory and the bus's counts."""
    rules, driver, shared = core.config.rules, core.driver, 0
    if driver and not (driver.ended or driver.forked):
        shared = driver.transfers.segments.nbytes
        shared += sum(connection.shared_bytes for connection in list(driver.connections.values()))
    return replace(
        core.stats(),
        concurrency=rules.concurrency,
        max_queue=None if rules.max_queue == NEVER else int(rules.max_queue),
        memory_limit=core.config.spec.memory_limit,
        shared_memory=shared,
        listener_errors=core.bus.errors,
        dropped_events=core.bus.dropped,
    )


class View:
    def __init__(self, core: Core, hook: Hook) -> None:
        if not isinstance(hook, Hook):
            raise TypeError(f"attach takes an instance of glasspool.hooks.Hook, not {hook!r}")
        for name in vars(Hook):
            if inspect.iscoroutinefunction(getattr(hook, name)):
                raise TypeError(f"A hook's {name} cannot be `async def`. A listener can.")
        self.name, self._core = core.name, core
        self._hooks = core.hooks = core.hooks or Hooks(core.bus)
        self._unsubscribes: list[Callable[[], None]] = []
        self._in_context = hook.needs_caller_context
        module = hook.worker_module
        if any(h is hook or (module and h.worker_module == module) for h in self._hooks.attached):
            raise ValueError(f"Pool {self.name!r} already has this hook, or its worker_module")
        try:
            hook.attached(self)
        except BaseException:
            self._unsubscribe()
            raise
        self._hook: Hook | None = hook
        self._hooks.change(add=hook)

    def detach(self) -> None:
        hook, self._hook = self._hook, None
        if hook is not None:
            self._hooks.change(remove=hook)
            self._unsubscribe()
            hook.detached()

    def _unsubscribe(self) -> None:
        for unsubscribe in self._unsubscribes:
            unsubscribe()

    def stats(self) -> PoolStats:
        return full_stats(self._core)

    def on(self, name: str, listener: Callable[[Any], object]) -> None:
        self._unsubscribes.append(self._core.bus.subscribe(name, listener, self._in_context))

    def queued(self) -> int:
        driver = self._core.driver
        return driver.scheduler.queue.count if driver and not driver.ended else 0

    def tasks(self, limit: int | None = None) -> list[TaskStats]:
        return list_tasks(self._core.driver, limit=limit)

    def oldest_wait(self) -> float | None:
        return oldest_wait(self._core.driver)

    def worker_memory(self) -> list[int]:
        driver = self._core.driver
        connections = list(driver.connections.values()) if driver and not driver.forked else []
        # Another thread can meet a worker that is still being launched, and so has no link.
        return [each.link.memory() for each in connections if hasattr(each, "link")]

    def request_stack(self, task_id: int, callback: Callable[[str | None], object]) -> None:
        driver = self._core.driver
        call = cast("Call | None", driver and unfinished(driver).get(task_id))
        if driver is None or call is None:
            callback(None)
            return
        if not driver.loop.is_current():
            driver.loop.call_from_thread(lambda: self.request_stack(task_id, callback))
            return

        context = call.copy_caller_context()

        async def ask() -> None:
            running_it = [c for c in driver.connections.values() if task_id in c.slot.tasks]
            stacks = next(iter((await driver.stacks.by_task(running_it)).values()), {})
            self._hooks.guard(context.run, callback, stacks.get(task_id))

        driver.loop.spawn(ask)

    def abort(self, task_id: int) -> bool:
        return abort_task(self._core.driver, task_id)

    def call_on_loop(self, callback: Callable[[], object]) -> bool:
        driver = self._core.driver
        if driver is None or driver.ended or driver.forked:
            return False
        driver.loop.call_from_thread(lambda: self._hooks.guard(callback))
        return True

    def request_profile(
        self, seconds: float, callback: Callable[[Profile], object]
    ) -> Callable[[], None]:
        seconds, driver = finite_seconds("seconds", seconds), self._core.driver
        if driver is None or driver.ended or driver.forked:
            callback(Profile({}, 0.0))
            return nothing

        async def record() -> None:
            self._hooks.guard(callback, await driver.profile(seconds))

        cancels: list[Callback] = []
        driver.loop.call_from_thread(lambda: cancels.append(driver.loop.spawn(record)))
        return lambda: driver.loop.call_from_thread(lambda: [cancel() for cancel in cancels])
