"""Loads, runs and answers one task at a time, in whichever thread calls it."""

from __future__ import annotations

import os
import sys
from _thread import allocate_lock
from time import monotonic
from types import CoroutineType

from .._errors import SerializationError, UnknownTaskError
from .._in_worker import RunningTask, check_cancelled, context_task, current_task, process
from .._transport import codec, wire
from .._transport.codec import LARGE, Payload, size_of
from . import chunks, groups
from .clock import PACKING_GRACE, clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .._transport.codec import ReceivedPayload
    from .channel import Channel
    from .control import Control
    from .coroutines import EventLoop
    from .loader import Loader

# Waiting for a stream's reader is run time. The pool wakes a waiting stream at each of its
# periodic checks, so a longer wait than this means that the pool is paused.
_POOL_SILENCE = 0.3

_WITH_ITEMS = {
    wire.CHUNK: chunks.run_fixed,
    wire.AUTOMATIC_CHUNK: chunks.run_automatic,
    wire.GROUP: groups.run_group,
}


class _PoolFailure(Exception):
    """Wraps an error of the pool's own, to tell it from one that the task raised."""


class Runner:
    def __init__(self, channel: Channel, control: Control, loader: Loader, threaded: bool) -> None:
        self.last_end = 0.0  # When the latest task ended.
        self.hooks: Any = None  # A `WorkerHooks`, once a hook of the pool has a worker module.
        self._channel = channel
        self.control = control
        self._threaded = threaded
        self._loader = loader
        self._packer = loader.packer
        self._loop: EventLoop | None = None
        self._lock = allocate_lock()
        self._meter = control.meter

    def run(self, kind: int, task_id: int, payload: bytes | ReceivedPayload) -> None:
        task = self.control.begin(task_id)
        self._meter.start(task)
        if self._threaded:
            context_task.set(task)
        else:
            process.only_task = task
        try:
            self._execute(task, kind, payload)
        finally:
            process.only_task = task.target = None
            del self.control.tasks[task_id]
        if self.hooks is not None:
            self.hooks.clean_up()

    def _execute(self, task: RunningTask, kind: int, payload: bytes | ReceivedPayload) -> None:
        run_time = 0.0
        try:
            fn, args, scope = self.load(task, payload)
            task.since = clock.now()
            try:
                if scope is None:
                    value = self._call(task, kind, fn, args)
                else:
                    with scope:
                        value = self._call(task, kind, fn, args)
            finally:
                now = clock.now()
                run_time, task.since = now - (task.since or now), now + PACKING_GRACE
                if not process.is_worker:
                    _exit_forked_child()
            body = self.pack(None if task.cancelled else value)
            if size_of(body) >= LARGE:
                self.control.pause(task)
            try:
                self._answer(task, wire.RESULT, body, run_time)
            except (OSError, ValueError) as error:
                fault = SerializationError.about("result", "put in shared memory", error)
                raise _PoolFailure(fault) from None
        except BaseException as error:
            self._answer(task, wire.ERROR, self._pack_error(task, error), run_time)

    def load(self, task: RunningTask, payload: bytes | ReceivedPayload) -> tuple[Any, Any, Any]:
        """Unpickle the task. An import during this stops its clock: see `ImportWatch`."""
        try:
            if size_of(payload) >= LARGE:
                task.since = None  # The pool starts a large task's timeout at `resume`.
            fn, args, context = self._loader.load(task, payload)
            scope = self.hooks.scope(context) if context and self.hooks else None
        except UnknownTaskError as error:
            raise _PoolFailure(error) from None
        except BaseException as error:
            raise _PoolFailure(SerializationError.about(task.part, "unpickled", error)) from None
        task.loading = False
        if task.since is None:
            self.control.resume(task)
        if task.cancelled:
            check_cancelled()
        return fn, args, scope

    def _call(self, task: RunningTask, kind: int, fn: Callable[..., Any], args: Any) -> Any:
        if kind in _WITH_ITEMS:
            return _WITH_ITEMS[kind](self, task, fn, args)
        value = fn(*args[0], **args[1]) if kind == wire.CALL_KEYWORDS else fn(*args)
        if type(value) is CoroutineType:
            value = self.wait(value, task)
        if kind == wire.STREAM:
            return self._stream(task, value)
        return value

    def wait(self, coroutine: Any, task: RunningTask) -> Any:
        return self.event_loop().wait(coroutine, task)

    def _stream(self, task: RunningTask, source: Any) -> None:
        items = self.iterate(source, task)
        signal = allocate_lock()
        sent = 0  # The cost of the items so far.

        def wake() -> None:
            if signal.locked():
                signal.release()

        task.wake = wake
        try:
            for item in items:
                body = self.pack(item)
                cost = max(wire.ITEM_COST, size_of(body))
                if isinstance(body, Payload):
                    cost += sum(max(wire.BUFFER_COST, buffer.nbytes) for buffer in body.shared)
                self.control.send_off_clock(wire.ITEM, task.id, body, cost)
                sent += cost
                del item, body
                while sent >= wire.STREAM_WINDOW + task.credit and not task.cancelled:
                    self.control.wait_for_pool(signal.acquire, _POOL_SILENCE)
                if task.cancelled:
                    check_cancelled()
        finally:
            getattr(items, "close", tuple)()

    def iterate(self, source: Any, task: RunningTask) -> Iterator[Any]:
        is_async = hasattr(source, "__anext__")
        return self.event_loop().iterate(source, task) if is_async else iter(source)

    def event_loop(self) -> EventLoop:
        if self._loop is None:
            # Importing asyncio is the runtime's cost, not run time of the first async task.
            if task := current_task():
                elapsed = clock.run_time(task)
                self.control.pause(task)
            from .coroutines import EventLoop

            with self._lock:
                self._loop = self._loop or EventLoop(self._threaded, self._meter)
            if task:
                self.control.resume(task, elapsed)
        return self._loop

    def pack(self, value: object) -> bytes | Payload:
        try:
            return self._packer.pack(value)
        except BaseException as error:
            raise _PoolFailure(SerializationError.about("result", "pickled", error)) from None

    def report(self, error: BaseException) -> object:
        from .._pickling.exceptions import report_error

        own = error.args[0] if type(error) is _PoolFailure else self._loader.explain(error)
        return report_error(own or error, self._packer.by_value, from_task=own is None)

    def _pack_error(self, task: RunningTask, error: BaseException) -> bytes:
        described = self.report(error)
        # The traceback holds the task's arguments, and these frames hold it in a cycle.
        BaseException.with_traceback(error, None)
        return codec.dumps(described, 5)

    def _answer(self, task: RunningTask, kind: int, body: bytes | Payload, run_time: float) -> None:
        if task.progress is not None:
            process.progress_sender.send(task, is_last=True)
        flush_output()
        self.last_end = now = monotonic()
        cpu, cost = self._meter.stop(task, now)
        task.since = None  # The write may have to wait for the pool.
        self._channel.send(kind, task.id, body, now, run_time, cpu, self._meter.clock, cost)


def flush_output() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception:
        pass


def _exit_forked_child() -> None:
    """End a task's forked child that has returned here, so that it does not answer the pool."""
    error, code = sys.exception(), 0
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        code = int(error.code or 0)
    elif error is not None:
        sys.__excepthook__(type(error), error, error.__traceback__)
        code = 1
    flush_output()
    os._exit(code)
