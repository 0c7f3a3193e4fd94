"""`Pool`: the public interface for asyncio and trio."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from contextvars import copy_context
from time import monotonic
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Self,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from .._launch.launcher import Launcher
from .._launch.local import installation  # noqa: F401  # Notes which version this program loaded.
from .._lazy import public
from .._scheduling.rules import default_backoff
from .._values.arguments import DEFAULT, Timeout, finite_seconds, time_limit, whole
from .._values.profile import Profile
from .aliases import AsyncBatchFunction, BatchFunction, Environment, Items, Progress
from .base import PoolBase

if TYPE_CHECKING:
    from . import internals
    from .batched import Batched

A = TypeVar("A")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

AsyncFunction = Callable[[A], Coroutine[Any, Any, T]]
Results = AbstractAsyncContextManager[AsyncIterator[T], None]


class _MapOptions(TypedDict, total=False):
    chunksize: int | None
    timeout: Timeout
    progress: Progress | None


class _MapRaising(_MapOptions, total=False):
    return_exceptions: Literal[False]


class _MapAny(_MapOptions, total=False):
    return_exceptions: bool


class _ImapRaising(_MapRaising, total=False):
    ordered: bool


class _ImapAny(_MapAny, total=False):
    ordered: bool


@public
class Pool(PoolBase):
    """Worker processes for an asyncio or trio program. Constructing one starts nothing.

    Use it as `async with Pool() as pool:`, and then `await pool.run(fn, x)`.

    Times are in seconds. A bad value raises `TypeError` or `ValueError` that names the option.

    Args:
        module: A dotted name or the path of a file. Each worker imports it before it is ready,
            and its `@register` functions can be run by name.
        name: The `pool` label in events and all telemetry.
        size: The number of workers. `"auto"` is the usable CPUs (by affinity and cgroup quota)
            minus one, and at least 1.
        min_size: Workers that start with the pool and stay when it is idle; by default all. It
            may be 0. More start, up to `size`, when tasks wait.
        idle_timeout: How long a worker above `min_size` may be idle before it is ended.
        concurrency: Tasks that one worker runs at once, at most 1024: `async def` tasks on its
            event loop, and plain ones on threads.
        initializer: A callable or a registered name that runs once in each worker. Tasks get what
            it returns or yields from `worker_state()`.
        initargs: The arguments of `initializer`.
        import_main: Whether workers run the top level of a script that uses the pool under
            `if __name__ == "__main__":`.
        preload: Modules to import once, in the process that workers are forked from, so that they
            share the memory and a replacement needs no imports. `True` means `module`, and
            `"__main__"` the top level of a guarded script. A module that raises, or leaves a thread
            running or a socket open, fails the start. On Dask each worker imports them.
        timeout: The limit on a task's run time. Queue wait and start-up never count.
        kill_timeout: The time between asking a task to stop and killing its worker. It may be 0.
        kill_on_cancel: If false, a cancelled task that ignores the request runs to its end or its
            timeout, which spares a worker that is costly to start.
        start_timeout: The limit on a worker's start, on the imports and large copies that loading
            a task needs, and on the silence of a worker that does not respond.
        max_queue: Tasks that may wait, beyond those that free or starting workers will take. One
            more raises `QueueFullError` at once. 0 refuses whenever all workers are busy.
        max_queue_wait: The longest that a task may wait to start. Past it, or if the wait is
            expected to be longer, the task raises `QueueWaitError` and never runs.
        fair_by: The name of a label. Among equal priorities, tasks start in turn by its value, and
            a full queue refuses the newest task of the value that has the most waiting.
        max_tasks_per_worker: Replace a worker after this many tasks.
        memory_limit: Bytes of a worker's own resident memory, past which it is killed. It is
            checked every 10 ms while the worker is busy. On Linux it needs /proc, and shared memory
            does not count. A limit below a fresh worker's size fails the start.
        max_restarts: Retries for a slot whose workers keep dying before they are ready. Then the
            slot is dead, and gets one new try when work arrives, at most every 10 s.
        backoff: Gives the delay before a retry from the number of crashes in a row, which starts
            at 1. The default is 0, then 0.2 doubling to 10. If it raises, the default applies.
        env: Variables to add to the environment that workers inherit, or a function that gives
            them for a slot's index. It is called once for each slot.
        python: The workers' interpreter, by default this one. Lambdas and the code of a script
            need the same minor version.
        python_args: Interpreter flags, such as `["-X", "dev"]`; by default this interpreter's.
        launcher: Where workers run, by default on this machine. See `glasspool.dask`.
    """

    def __init__(
        self,
        module: str | os.PathLike[str] | None = None,
        *,
        name: str = "default",
        size: int | Literal["auto"] = "auto",
        min_size: int | None = None,
        idle_timeout: float = 60,
        concurrency: int = 1,
        initializer: Callable[..., object] | str | None = None,
        initargs: Sequence[Any] = (),
        import_main: bool = True,
        preload: bool | str | Sequence[str] = False,
        timeout: float | None = None,
        kill_timeout: float = 0.5,
        kill_on_cancel: bool = True,
        start_timeout: float | None = 60,
        max_queue: int | None = 1024,
        max_queue_wait: float | None = None,
        fair_by: str | None = None,
        max_tasks_per_worker: int | None = None,
        memory_limit: int | None = None,
        max_restarts: int = 5,
        backoff: Callable[[int], float] = default_backoff,
        env: Environment | None = None,
        python: str | os.PathLike[str] | None = None,
        python_args: Sequence[str] | None = None,
        launcher: Launcher | None = None,
    ) -> None:
        global internals
        from . import internals

        self._core = internals.Core(self, internals.configure(locals()))
        self._offer_to_console_if_asked()

    # Running tasks

    @overload
    async def run(
        self,
        fn: Callable[[*Ts], Coroutine[Any, Any, T]],
        /,
        *args: *Ts,
        timeout: Timeout = ...,
        priority: int = ...,
    ) -> T: ...
    @overload
    async def run(
        self, fn: Callable[[*Ts], T], /, *args: *Ts, timeout: Timeout = ..., priority: int = ...
    ) -> T: ...
    @overload
    async def run(
        self, fn: str, /, *args: Any, timeout: Timeout = ..., priority: int = ...
    ) -> Any: ...
    async def run(  # type: ignore[misc]  # mypy cannot match *Ts to *args: Any.
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, priority: int = 0, **unknown: Any
    ) -> Any:
        """Run a callable, or a registered name, in a worker and return its result.

        Pass keyword arguments with `functools.partial`. `timeout` replaces the pool's limit for
        this task, and `None` lifts it. A task of higher `priority` starts first. If the caller is
        cancelled, the task is stopped.
        """
        if unknown:
            raise internals.unexpected_keywords("run", unknown)
        core = self._core
        call = core.prepare(internals.Call(), fn, args, timeout)
        if priority:
            call.priority = whole("priority", priority)
        driver = core.open()
        driver.submit(call)
        try:
            if call.delivered:
                await driver.checkpoint()
            elif driver.is_worth_spinning_for(call):
                await driver.loop.checkpoint()  # Other tasks get a turn while the worker runs it.
                driver.spin_for(call)
            if not call.delivered:
                call.waiter = driver.loop.waiter()
                await call.waiter
        except BaseException:
            driver.cancel_calls(call)
            raise
        if call.outcome == "ok":
            return call.value
        try:
            raise call.value
        finally:
            call.value = None  # Avoids a reference cycle through the traceback.

    @overload
    async def map(
        self, fn: AsyncFunction[A, T], items: Items[A], **options: Unpack[_MapRaising]
    ) -> list[T]: ...
    @overload
    async def map(
        self, fn: Callable[[A], T], items: Items[A], **options: Unpack[_MapRaising]
    ) -> list[T]: ...
    @overload
    async def map(
        self, fn: AsyncFunction[A, T], items: Items[A], **options: Unpack[_MapAny]
    ) -> list[T | Exception]: ...
    @overload
    async def map(
        self, fn: Callable[[A], T], items: Items[A], **options: Unpack[_MapAny]
    ) -> list[T | Exception]: ...
    @overload
    async def map(self, fn: str, items: Items[Any], **options: Unpack[_MapAny]) -> list[Any]: ...
    async def map(
        self,
        fn: Any,
        items: Items[Any],
        *,
        chunksize: int | None = None,
        timeout: Timeout = DEFAULT,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        **unknown: Any,
    ) -> list[Any]:
        """Run `fn` on each item and return the results in order.

        The first error cancels the rest, unless `return_exceptions` puts errors in the list.
        `progress(n)` is called with the number of items newly finished.

        Quick items share tasks automatically, and `timeout` is still for one item. With
        `chunksize`, each task has that many items, which share one timeout.
        """
        if unknown:
            raise internals.unexpected_keywords("map", unknown)
        batch = internals.Batch(
            self, fn, items, chunksize, timeout, return_exceptions, progress, lazy=False
        )
        return await batch.collect()

    @overload
    def imap(
        self, fn: AsyncFunction[A, T], items: Items[A], **options: Unpack[_ImapRaising]
    ) -> Results[T]: ...
    @overload
    def imap(
        self, fn: Callable[[A], T], items: Items[A], **options: Unpack[_ImapRaising]
    ) -> Results[T]: ...
    @overload
    def imap(
        self, fn: AsyncFunction[A, T], items: Items[A], **options: Unpack[_ImapAny]
    ) -> Results[T | Exception]: ...
    @overload
    def imap(
        self, fn: Callable[[A], T], items: Items[A], **options: Unpack[_ImapAny]
    ) -> Results[T | Exception]: ...
    @overload
    def imap(self, fn: str, items: Items[Any], **options: Unpack[_ImapAny]) -> Results[Any]: ...
    def imap(
        self,
        fn: Any,
        items: Items[Any],
        *,
        ordered: bool = True,
        chunksize: int | None = None,
        timeout: Timeout = DEFAULT,
        return_exceptions: bool = False,
        progress: Progress | None = None,
        **unknown: Any,
    ) -> Results[Any]:
        """Like `map`, but it takes items as results are read, so there may be any number.

        Use `async with pool.imap(...) as results`, and read with `async for`. Leaving the block
        cancels the rest. With `ordered=False`, results come as they finish.
        """
        if unknown:
            raise internals.unexpected_keywords("imap", unknown)
        return internals.Batch(
            self,
            fn,
            items,
            chunksize,
            timeout,
            return_exceptions,
            progress,
            lazy=True,
            ordered=ordered,
        )

    @overload
    def stream(
        self, fn: Callable[[*Ts], Items[T]], /, *args: *Ts, timeout: Timeout = ...
    ) -> Results[T]: ...
    @overload
    def stream(self, fn: str, /, *args: Any, timeout: Timeout = ...) -> Results[Any]: ...
    def stream(  # type: ignore[misc]
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, **unknown: Any
    ) -> Results[Any]:
        """Run a generator function as one task, and get its items as they are yielded.

        Use `async with pool.stream(...) as items`, and read with `async for`. The generator waits
        for a slow reader, and leaving the block stops it.
        """
        if unknown:
            raise internals.unexpected_keywords("stream", unknown)
        return self._core.prepare(internals.Stream(self), fn, args, timeout)

    @overload
    def batched(
        self,
        fn: AsyncBatchFunction[A, T],
        max_size: int = ...,
        max_wait: float = ...,
        *,
        timeout: Timeout = ...,
    ) -> Batched[A, T]: ...
    @overload
    def batched(
        self,
        fn: BatchFunction[A, T],
        max_size: int = ...,
        max_wait: float = ...,
        *,
        timeout: Timeout = ...,
    ) -> Batched[A, T]: ...
    @overload
    def batched(
        self, fn: str, max_size: int = ..., max_wait: float = ..., *, timeout: Timeout = ...
    ) -> Batched[Any, Any]: ...
    def batched(
        self, fn: Any, max_size: int = 32, max_wait: float = 0, *, timeout: Timeout = DEFAULT
    ) -> Batched[Any, Any]:
        """Turn a function of a list into an async function of one item.

        `fn` returns one result for each item. An exception among them fails that item alone.
        A free worker takes all the items that wait, up to `max_size`. With `max_wait`, an item
        waits at most that long for others, even if a worker is free. `timeout` is for one call
        of `fn`. Each item is a submission of its own.
        """
        grouping = internals.grouper(self._core, fn, max_size, max_wait, timeout)

        async def submit(item: Any, /, *, priority: int = 0) -> Any:
            call = self._core.prepare(internals.Call(), fn, item, timeout)
            grouping.enlist(call, priority)
            return await internals.run_item(self._core.open(), call)

        return submit

    @overload
    async def broadcast(
        self, fn: Callable[[*Ts], Coroutine[Any, Any, T]], /, *args: *Ts, timeout: Timeout = ...
    ) -> dict[int, T]: ...
    @overload
    async def broadcast(
        self, fn: Callable[[*Ts], T], /, *args: *Ts, timeout: Timeout = ...
    ) -> dict[int, T]: ...
    @overload
    async def broadcast(self, fn: str, /, *args: Any, timeout: Timeout = ...) -> dict[int, Any]: ...
    async def broadcast(  # type: ignore[misc]
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, **unknown: Any
    ) -> dict[int, Any]:
        """Run `fn` once on every live worker, as its next task. Returns results by slot index.

        If any run fails, the error of the lowest index is raised once all have ended. A worker
        that ends before it can start the task has no entry. Replacements do not repeat the task,
        so give lasting state to `restart`.
        """
        if unknown:
            raise internals.unexpected_keywords("broadcast", unknown)
        return await internals.broadcast(self._core, fn, args, timeout, copy_context())

    # Changing a running pool

    async def restart(self, *, initargs: Sequence[Any] | None = None) -> None:
        """Replace the workers one at a time, with the code now on disk and any new `initargs`.

        Each new worker is ready before the old one retires, and running tasks finish. If a new
        worker cannot start, this raises `WorkerCrashError`. Then, or if this call is cancelled,
        the pool goes back to its old settings. Restarts run one after another.
        """
        if initargs is not None:
            initargs = internals.check_initargs(initargs, self._core.config.initializer)
        await internals.changes.restart(self._core, initargs, internals.script_globals())

    async def resize(self, size: int | Literal["auto"], *, min_size: int | None = None) -> None:
        """Change `size` at once, and wait until new workers are ready and idle extra ones are gone.

        A busy extra worker ends when its tasks have. Without `min_size`, the one that was last
        given applies, up to `size`. Raises `WorkerCrashError` if a new worker cannot start.
        """
        await internals.changes.resize(
            self._core, internals.resized(self._core.config, size, min_size)
        )

    # Starting and ending

    async def ready(self) -> None:
        """Start or reopen the pool, and wait until every initial worker is ready.

        Raises `WorkerCrashError`, with the real error, once a slot's retries are spent.
        """
        while (driver := self._core.current()) and driver.closing:
            await driver.changed()
        self._core.closed = False
        await self._core.open().wait_until_ready()

    async def close(self, timeout: float | None = None) -> None:
        """Refuse new work, finish what was accepted, and end the workers.

        Past `timeout`, or if this call is cancelled, the pool is destroyed.
        """
        deadline = monotonic() + time_limit("timeout", timeout, zero=True)
        driver = self._core.current()
        self._core.closed = True
        if driver is None:
            return
        try:
            driver.close(at_once=False, inside=internals.readers.inside.get())
            while not driver.ended and (left := deadline - monotonic()) > 0:
                await driver.changed(left)
        finally:
            await driver.destroy()

    async def destroy(self) -> None:
        """End the workers now. Unfinished calls raise `PoolClosedError`."""
        driver = self._core.current()
        self._core.closed = True
        if driver is not None:
            await driver.destroy()

    if not TYPE_CHECKING:

        def __enter__(self):
            raise TypeError("Use `async with` on a Pool, or glasspool.Executor in synchronous code")

        __exit__ = None

    async def __aenter__(self) -> Self:
        was_running = self._core.current() is not None
        try:
            await self.ready()
        except BaseException:
            if not was_running:
                await self.destroy()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is None or isinstance(error, Exception):
            await self.close()
        else:
            await self.destroy()

    async def stacks(self) -> dict[int, str]:
        """The current stack of each busy worker, by slot index. Asking does not disturb a task.

        A worker that does not answer within 0.5 s is reported as holding the GIL.
        """
        await internals.cancel_scopes.raise_if_cancelled()
        await internals.current_loop().checkpoint()  # Yield even when no worker is busy.
        if (driver := self._core.current()) is None:
            return {}
        answers = await driver.stacks.by_task(driver.connections.values())
        by_index: dict[int, list[str]] = {}  # In a restart, two workers can have one index.
        for slot, stacks in answers.items():
            by_index.setdefault(slot.index, []).extend(stacks.values())
        return {index: "\n".join(dict.fromkeys(stacks)) for index, stacks in by_index.items()}

    async def profile(self, seconds: float) -> Profile:
        """Sample every busy worker for `seconds`, and return where their tasks spent the time.

        It starts a pool that is new, and returns early if the pool closes.
        """
        seconds = finite_seconds("seconds", seconds)
        await internals.cancel_scopes.raise_if_cancelled()
        return await (self._core.current() or self._core.open()).profile(seconds)
