"""`Executor`: a `Pool` for synchronous code."""

from __future__ import annotations

import concurrent.futures
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from time import monotonic
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    ParamSpec,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from .._errors import PoolError
from .._in_worker import refuse_while_loading
from .._lazy import public
from .._transport import wire
from .._values.arguments import DEFAULT, Timeout, finite_seconds, whole
from .._values.profile import Profile
from .aliases import AsyncBatchFunction, BatchFunction, Items, PoolOptions
from .base import PoolBase
from .pool import Pool

if TYPE_CHECKING:
    from .._values.stats import TaskStats
    from . import executor_internals as internals
    from .batched import BlockingBatched
    from .executor_errors import ShutDownError
    from .future import FutureCall, TaskFuture
    from .loop_thread import LoopThread

A = TypeVar("A")
P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class _MapOptions(TypedDict, total=False):
    timeout: float | None
    chunksize: int | None
    buffersize: int | None


class _InnerPool(Pool):
    def _offer_to_console_if_asked(self) -> None:
        """Its executor is offered instead, since that is what a program passes to `instrument`."""


@public
class Executor(PoolBase, concurrent.futures.Executor):
    """A pool for synchronous code, which can stand in for `ProcessPoolExecutor`.

    It is safe from any thread, and finishes pending work when the program exits. It takes every
    option of `Pool`, including `module`, `initializer`, `initargs` and `preload`.

    Args:
        max_workers: The number of workers, which `Pool` calls `size`.
        mp_context: Ignored, since workers are never forks of the program.
        max_tasks_per_child: Another name for `max_tasks_per_worker`.
        **options: Any other option of `Pool`. Here `max_queue` is `None` by default.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | str | None = None,
        initargs: Sequence[Any] = (),
        *,
        module: str | os.PathLike[str] | None = None,
        max_tasks_per_child: int | None = None,
        **options: Unpack[PoolOptions],
    ) -> None:
        global internals
        from . import executor_internals as internals

        aliases: Any = options
        for alias, value, option in (
            ("max_workers", max_workers, "size"),
            ("max_tasks_per_child", max_tasks_per_child, "max_tasks_per_worker"),
        ):
            if value is not None:
                if option in options:
                    raise TypeError(f"{alias} and {option} are the same option; give one")
                aliases[option] = whole(alias, value, 1)
        options.setdefault("max_queue", None)
        self._pool = _InnerPool(module, initializer=initializer, initargs=initargs, **options)
        self._core = self._pool._core
        self._thread: LoopThread | None = None
        self._lock = threading.RLock()
        self._shut_down = False
        self._offer_to_console_if_asked()

    @property
    def _max_workers(self) -> int:
        """Libraries such as Dask expect this attribute on any executor."""
        return self.size

    def _start(self) -> LoopThread:
        thread = self._thread
        if thread is None:
            refuse_while_loading()
            with self._lock:
                if self._shut_down:
                    raise self._shut_down_error()
                if (thread := self._thread) is None:
                    self._core.caller = internals.Caller(is_executor=True)
                    thread = self._thread = internals.LoopThread(self._pool)
                    # As with other executors, one that is dropped finishes its work and ends.
                    weakref.finalize(self, thread.stop).atexit = False
                    thread.start()
        if thread.pid != os.getpid():
            raise PoolError(
                f"Executor {self.name!r} was started before this process was forked, and its "
                "workers belong to the parent. Construct it at import, but use it after the fork."
            )
        if not thread.is_open:
            thread.wait_until_open()
        return thread

    def _shut_down_error(self) -> ShutDownError:
        return internals.ShutDownError(
            f"Executor {self.name!r} cannot schedule new futures after shutdown"
        )

    def _call(self, fn: Any, args: Any, timeout: Timeout = DEFAULT) -> FutureCall:
        return self._core.prepare(internals.ExecutorCall(self._start()), fn, args, timeout)

    def _submit(self, call: FutureCall) -> TaskFuture[Any]:
        thread = call.future._thread
        with thread.accepting:
            if thread.stopped:
                raise self._shut_down_error()
            self._core.identify(call)
            call.future.task_id = call.id
            thread.post(call)
        return call.future

    @overload
    def submit(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> TaskFuture[T]: ...
    @overload
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> TaskFuture[T]: ...
    @overload
    def submit(self, fn: str, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]: ...
    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> TaskFuture[Any]:
        """Submit a callable or a registered name. The future raises any error, even a refusal."""
        call = self._call(fn, args)
        if kwargs:
            call.kind, call.args = wire.CALL_KEYWORDS, (args, kwargs)
        return self._submit(call)

    @overload
    def run(
        self,
        fn: Callable[[*Ts], Coroutine[Any, Any, T]],
        /,
        *args: *Ts,
        timeout: Timeout = ...,
        priority: int = ...,
    ) -> T: ...
    @overload
    def run(
        self, fn: Callable[[*Ts], T], /, *args: *Ts, timeout: Timeout = ..., priority: int = ...
    ) -> T: ...
    @overload
    def run(self, fn: str, /, *args: Any, timeout: Timeout = ..., priority: int = ...) -> Any: ...
    def run(  # type: ignore[misc]  # mypy cannot match *Ts to *args: Any.
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, priority: int = 0, **unknown: Any
    ) -> Any:
        """As `Pool.run`, but blocking. If the wait is interrupted, the task is cancelled."""
        if unknown:
            raise internals.unexpected_keywords("run", unknown)
        call = self._call(fn, args, timeout)
        call.priority = whole("priority", priority)
        try:
            return self._run(call)
        finally:
            del call  # See `_run`.

    def _run(self, call: FutureCall) -> Any:
        thread = call.future._thread
        thread.refuse_to_block()
        future = self._submit(call)
        try:
            return future.result()
        finally:
            if not future.done():
                thread.interrupt(call)
            del future, call  # Avoids a reference cycle through a raised error's traceback.

    @overload
    def map(
        self,
        fn: Callable[..., Coroutine[Any, Any, T]],
        *iterables: Iterable[Any],
        **options: Unpack[_MapOptions],
    ) -> Iterator[T]: ...
    @overload
    def map(
        self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Unpack[_MapOptions]
    ) -> Iterator[T]: ...
    @overload
    def map(
        self, fn: str, *iterables: Iterable[Any], **options: Unpack[_MapOptions]
    ) -> Iterator[Any]: ...
    def map(
        self,
        fn: Any,
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        **unknown: Any,
    ) -> Iterator[Any]:
        """As in `ProcessPoolExecutor`: `timeout` is for all the results, counted from now.

        All items are taken at once, unless `buffersize` bounds those not yet read. Quick items
        share tasks automatically. With `chunksize`, each task has that many items, and
        `buffersize` counts tasks.
        """
        if unknown:
            raise internals.unexpected_keywords("map", unknown)
        if chunksize is not None:
            chunksize = whole("chunksize", chunksize, 1)
        if buffersize is not None:
            buffersize = whole("buffersize", buffersize, 1)
        deadline = None if timeout is None else monotonic() + timeout
        plan = internals.Plan(
            self._core.prepare(internals.Call(), fn, None, DEFAULT),
            chunksize,
            form=internals.ARGUMENT if len(iterables) == 1 else internals.ARGUMENTS,
            stops_at_failure=False,
            keeps_its_place=buffersize is None,
        )
        batch = internals.ExecutorMap(self._core, self._start(), plan, self._shut_down_error)
        return batch.start(iterables, buffersize, deadline)

    @overload
    def stream(
        self, fn: Callable[[*Ts], Items[T]], /, *args: *Ts, timeout: Timeout = ...
    ) -> AbstractContextManager[Iterator[T], None]: ...
    @overload
    def stream(
        self, fn: str, /, *args: Any, timeout: Timeout = ...
    ) -> AbstractContextManager[Iterator[Any], None]: ...
    def stream(  # type: ignore[misc]
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, **unknown: Any
    ) -> AbstractContextManager[Iterator[Any], None]:
        """As `Pool.stream`, but blocking. Use `with executor.stream(...) as items`, and `for`."""
        if unknown:
            raise internals.unexpected_keywords("stream", unknown)
        return internals.ExecutorStream(
            self, self._start(), fn, args, timeout, self._shut_down_error
        )

    def stacks(self) -> dict[int, str]:
        """As `Pool.stacks`, but blocking."""
        thread = self._own_thread()
        return thread.inspect(Pool.stacks, {}) if thread else {}

    def profile(self, seconds: float) -> Profile:
        """As `Pool.profile`, but blocking."""
        seconds, thread = finite_seconds("seconds", seconds), self._own_thread()
        if thread is None or self._core.stats().state != "closing":
            thread = self._start()
        return thread.inspect(lambda pool: pool.profile(seconds), Profile({}, 0.0))

    def _own_thread(self) -> LoopThread | None:
        """The loop thread, if it has been started in this process."""
        thread = self._thread
        return thread if thread is not None and thread.pid == os.getpid() else None

    def tasks(self) -> list[TaskStats]:
        """A snapshot of the waiting and running tasks, oldest first."""
        thread = self._own_thread()
        return internals.list_tasks(self._core.driver, thread.arriving()) if thread else []

    def abort(self, task_id: int) -> bool:
        """Stop a task, even if it is running. Its future raises `TaskAbortedError`.

        Returns false if this executor has no such task, or it has ended.
        """
        task_id, thread = whole("task_id", task_id), self._own_thread()
        return thread is not None and thread.abort(task_id)

    @overload
    def batched(
        self,
        fn: AsyncBatchFunction[A, T],
        max_size: int = ...,
        max_wait: float = ...,
        *,
        timeout: Timeout = ...,
    ) -> BlockingBatched[A, T]: ...
    @overload
    def batched(
        self,
        fn: BatchFunction[A, T],
        max_size: int = ...,
        max_wait: float = ...,
        *,
        timeout: Timeout = ...,
    ) -> BlockingBatched[A, T]: ...
    @overload
    def batched(
        self, fn: str, max_size: int = ..., max_wait: float = ..., *, timeout: Timeout = ...
    ) -> BlockingBatched[Any, Any]: ...
    def batched(
        self, fn: Any, max_size: int = 32, max_wait: float = 0, *, timeout: Timeout = DEFAULT
    ) -> BlockingBatched[Any, Any]:
        """As `Pool.batched`, but the function blocks. Items from all threads share batches."""
        grouping = internals.grouper(self._core, fn, max_size, max_wait, timeout)

        def submit(item: Any, /, *, priority: int = 0) -> Any:
            call = self._call(fn, item, timeout)
            grouping.enlist(call, priority)
            try:
                return self._run(call)
            finally:
                del call  # See `_run`.

        return submit

    @overload
    def broadcast(
        self, fn: Callable[[*Ts], Coroutine[Any, Any, T]], /, *args: *Ts, timeout: Timeout = ...
    ) -> dict[int, T]: ...
    @overload
    def broadcast(
        self, fn: Callable[[*Ts], T], /, *args: *Ts, timeout: Timeout = ...
    ) -> dict[int, T]: ...
    @overload
    def broadcast(self, fn: str, /, *args: Any, timeout: Timeout = ...) -> dict[int, Any]: ...
    def broadcast(  # type: ignore[misc]
        self, fn: Any, /, *args: Any, timeout: Timeout = DEFAULT, **unknown: Any
    ) -> dict[int, Any]:
        """As `Pool.broadcast`, but blocking. If the wait is interrupted, it is cancelled."""
        if unknown:
            raise internals.unexpected_keywords("broadcast", unknown)
        self._start()  # First, since a subclass may add to the context there.
        caller = copy_context()
        return self._wait_for(lambda: internals.broadcast(self._core, fn, args, timeout, caller))

    def ready(self) -> None:
        """Start the workers and wait for them, or raise `WorkerCrashError` with the reason."""
        self._wait_for(self._start().driver.wait_until_ready)

    def restart(self, *, initargs: Sequence[Any] | None = None) -> None:
        """As `Pool.restart`, but blocking. If the wait is interrupted, the restart is undone."""
        self._wait_for(lambda: self._pool.restart(initargs=initargs))

    def resize(self, size: int | Literal["auto"], *, min_size: int | None = None) -> None:
        """As `Pool.resize`, but blocking."""
        internals.resized(
            self._core.config, size, min_size
        )  # A bad size must not start the executor.
        self._wait_for(lambda: self._pool.resize(size, min_size=min_size))

    def _wait_for(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        thread = self._start()
        with thread.accepting:
            if thread.stopped:
                raise self._shut_down_error()
            future = thread.spawn(work)
        try:
            return future.result()
        except PoolError as error:
            internals.as_standard_error(error)
            raise
        finally:
            future.cancel()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new work, and end the workers once the rest is done.

        `wait` blocks until then. `cancel_futures` first cancels the tasks that have not started.
        """
        self._stop(wait, cancel_futures=cancel_futures)

    def kill_workers(self) -> None:
        """End the workers now. Unfinished futures are cancelled, or raise `PoolClosedError`."""
        self._stop(True, cancel_futures=True, destroy=True)

    terminate_workers = kill_workers

    def _stop(self, wait: bool, **how: bool) -> None:
        with self._lock:
            self._shut_down = True
        thread = self._thread
        if thread is None:
            self._core.closed = True
        elif thread.pid == os.getpid():
            thread.stop(**how)
            if wait:
                thread.join()

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.kill_workers()
        else:
            self.shutdown()


# So that `help(Executor)` explains every option. With `python -OO` there are no docstrings.
if Executor.__doc__ and Pool.__doc__:
    Executor.__doc__ = inspect.cleandoc(Executor.__doc__) + "\n\nThe options of `Pool`:"
    Executor.__doc__ += inspect.cleandoc(Pool.__doc__).partition("Args:")[2]
