"""Loads, runs and answers one task at a time, in whichever thread calls it."""

from __future__ import annotations

import sys
from _thread import allocate_lock
from time import monotonic, process_time
from types import CoroutineType

from .._errors import SerializationError, UnknownTaskError
from .._in_worker import check_cancelled, context_job, current_job, process
from .._transport import codec, wire
from .._transport.codec import LARGE, Payload, size_of
from .clock import clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .._transport.codec import ReceivedPayload
    from .channel import Channel
    from .control import Control
    from .coroutines import EventLoop
    from .job import Job
    from .loader import Loader

# Reading CPU time takes longer than a tiny task, so a run of those is booked to its last.
_CPU_EVERY = 0.0005
# Packing the outcome runs the task's code too, so it has the same limit, plus this for imports.
_PACKING_GRACE = 1.0
# Waiting for a stream's reader is run time. A pool that runs wakes the stream at each of its
# pulses, so a longer wait means that the pool is paused.
_POOL_SILENCE = 0.3


class _Fault(Exception):
    """Wraps an error of the pool's own, to tell it from one that the task raised."""


class Runner:
    def __init__(self, channel: Channel, control: Control, loader: Loader, threaded: bool) -> None:
        self.last_end = 0.0
        # Telemetry's part in this worker, if the pool has asked for one.
        self.extension: Any = None
        self._channel = channel
        self._control = control
        self._threaded = threaded
        self._loader = loader
        self._packer = loader.packer
        self._loop: EventLoop | None = None
        self._lock = allocate_lock()
        self._cpu = self._cpu_read = 0.0

    def reset_cpu(self) -> None:
        self._cpu = process_time()

    def run(self, kind: int, task_id: int, payload: bytes | ReceivedPayload) -> None:
        job = self._control.begin(task_id)
        if self._threaded:
            context_job.set(job)
        else:
            process.only_job = job
        try:
            self._execute(job, kind, payload)
        finally:
            process.only_job = None
            del self._control.jobs[task_id]

    def _execute(self, job: Job, kind: int, payload: bytes | ReceivedPayload) -> None:
        duration = 0.0
        try:
            fn, args, scope = self._load(job, payload)
            job.since = clock.now()
            try:
                if scope is None:
                    value = self._call(job, kind, fn, args)
                else:
                    with scope:
                        value = self._call(job, kind, fn, args)
            finally:
                now = clock.now()
                duration, job.since = now - (job.since or now), now + _PACKING_GRACE
                if not process.is_worker:
                    _leave_fork()
            body = self._pack(job, value)
            try:
                self._finish(job, wire.RESULT, body, duration)
            except (OSError, ValueError) as error:
                fault = SerializationError.about("result", "put in shared memory", error)
                raise _Fault(fault) from None
        except BaseException as error:
            self._finish(job, wire.ERROR, self._pack_error(job, error), duration)

    def _load(self, job: Job, payload: bytes | ReceivedPayload) -> tuple[Callable[..., Any], Any, Any]:
        """Imports set off from here stop the job's clock: see `ImportWatch`."""
        try:
            if size_of(payload) >= LARGE:
                job.since = None  # The pool expects this of a large task, and waits to be told.
            fn, args, context = self._loader.load(job, payload)
            scope = None if context is None else self.extension.scope(context)
        except UnknownTaskError as error:
            raise _Fault(error) from None
        except BaseException as error:
            raise _Fault(SerializationError.about(job.part, "unpickled", error)) from None
        job.loading = False
        if job.since is None:
            self._control.resume(job)
        if job.cancelled:
            check_cancelled()
        return fn, args, scope

    def _call(self, job: Job, kind: int, fn: Callable[..., Any], args: Any) -> Any:
        if kind == wire.CHUNK:
            return self._call_each(job, fn, *args)
        value = fn(*args[0], **args[1]) if kind == wire.CALL_KEYWORDS else fn(*args)
        if type(value) is CoroutineType:
            value = self.event_loop().wait(value, job)
        if kind == wire.STREAM:
            return self._stream(job, value)
        return value

    def _call_each(
        self, job: Job, fn: Callable[..., Any], items: list[Any], star: bool, keep_going: bool
    ) -> tuple[list[Any], dict[int, Any]]:
        """Returns the values, and reports of failures by position."""
        values: list[Any] = []
        failures: dict[int, Any] = {}
        remaining = iter(items)
        while True:
            try:
                for item in remaining:
                    value = fn(*item) if star else fn(item)
                    if type(value) is CoroutineType:
                        value = self.event_loop().wait(value, job)
                    values.append(value)
                    if job.cancelled or not process.is_worker:
                        break
                return values, failures
            except BaseException as error:
                if job.cancelled or not (keep_going and process.is_worker):
                    raise
                failures[len(values)] = self._report(error)
                values.append(None)

    def _stream(self, job: Job, source: Any) -> None:
        items = self.iterate(source, job)
        signal = allocate_lock()
        sent = 0

        def wake() -> None:
            if signal.locked():
                signal.release()

        job.wake = wake
        try:
            for item in items:
                body = self._pack(None, item)
                cost = max(wire.ITEM_COST, size_of(body))
                if isinstance(body, Payload):
                    cost += sum(max(wire.BUFFER_COST, buffer.nbytes) for buffer in body.shared)
                self._control.send_off_clock(wire.ITEM, job.id, body, cost)
                sent += cost
                del item, body
                while sent >= job.credit and not job.cancelled:
                    self._control.wait_for_pool(signal.acquire, _POOL_SILENCE)
                if job.cancelled:
                    check_cancelled()
        finally:
            getattr(items, "close", tuple)()

    def iterate(self, source: Any, job: Job) -> Iterable[Any]:
        if hasattr(source, "__anext__"):
            return self.event_loop().iterate(source, job)
        items: Iterable[Any] = iter(source)
        return items

    def event_loop(self) -> EventLoop:
        if self._loop is None:
            # Importing asyncio is the runtime's cost, not run time of the first async task.
            if job := current_job():
                elapsed = job.elapsed()
                self._control.pause(job)
            from .coroutines import EventLoop

            with self._lock:
                self._loop = self._loop or EventLoop(self._threaded)
            if job:
                self._control.resume(job, elapsed)
        return self._loop

    def _pack(self, job: Job | None, value: object) -> bytes | Payload:
        if job is not None and job.cancelled:
            value = None
        try:
            body = self._packer.pack(value)
        except BaseException as error:
            raise _Fault(SerializationError.about("result", "pickled", error)) from None
        if job is not None and size_of(body) >= LARGE:
            self._control.pause(job)
        return body

    def _report(self, error: BaseException) -> object:
        from .._pickling.exceptions import report_error

        own = error.args[0] if type(error) is _Fault else self._loader.explain(error)
        return report_error(own or error, self._packer.by_value, from_task=own is None)

    def _pack_error(self, job: Job, error: BaseException) -> bytes:
        described = self._report(error)
        # The traceback holds the task's arguments, and these frames hold it in a cycle.
        BaseException.with_traceback(error, None)
        return codec.dumps(described, 5)

    def _finish(self, job: Job, kind: int, body: bytes | Payload, duration: float) -> None:
        flush_output()
        cpu = 0.0
        self.last_end = now = monotonic()
        if now - self._cpu_read > _CPU_EVERY:
            before, self._cpu, self._cpu_read = self._cpu, process_time(), now
            cpu = max(self._cpu - before, 0.0)
        job.since = None  # The write may have to wait for the pool.
        self._channel.send(kind, job.id, body, now, duration, cpu)


def flush_output() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception:
        pass


def _leave_fork() -> None:
    """A task forked and its child came back here, where it must not answer for the worker."""
    import os

    error, code = sys.exception(), 0
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        code = int(error.code or 0)
    elif error is not None:
        sys.__excepthook__(type(error), error, error.__traceback__)
        code = 1
    flush_output()
    os._exit(code)
