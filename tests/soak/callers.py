"""Submits one call, stream or batch, and notes what its caller got."""

import concurrent.futures
import contextlib
import functools
import threading
import time

import anyio

from glasspool import (
    RejectedError,
    TaskAbortedError,
    TaskTimeoutError,
    UnknownTaskError,
    WorkerCrashError,
    labels,
)

from . import mix, tasks
from .witness import submitting


async def use_pool(pool, work, complain):
    with labels(**work.labels):
        await _use_pool(pool, work, complain)


def use_executor(executor, work, complain):
    with labels(**work.labels):
        _use_executor(executor, work, complain)


async def _use_pool(pool, work, complain):
    submitting.set(iter(work))
    if isinstance(work, mix.Batch):
        with _noting_the_end(work):
            await _map(pool, work)
        return
    with _judging(work, complain):
        if isinstance(work, mix.Stream):
            await _stream(pool, work, complain)
        elif work.abort_after is not None:
            await _run_and_abort(pool, work, complain)
        elif work.cancel_after is None:
            _returned(work, await _run(pool, work), complain)
        else:
            work.given_up = True
            with anyio.move_on_after(work.cancel_after):
                _returned(work, await _run(pool, work), complain)


def _use_executor(executor, work, complain):
    submitting.set(iter(work))
    if isinstance(work, mix.Batch):
        options = {"chunksize": work.size, "buffersize": work.buffersize}
        with (
            _noting_the_end(work),
            contextlib.closing(executor.map(tasks.item, work.items, **options)) as results,
        ):
            for result in results:
                if _is_last(work, result):
                    break
        return
    with _judging(work, complain):
        if work.timeout or work.priority or work.max_wait is not None:
            _returned(work, _run(executor, work), complain)
            return
        future = executor.submit(work.fn, work.serial, *work.args)
        if work.cancel_after is not None:
            time.sleep(work.cancel_after / 10)
            work.given_up = work.withdrawn = future.cancel()
        if work.abort_after is not None:
            time.sleep(work.abort_after / 10)
            work.given_up = executor.abort(future.task_id)
        with contextlib.suppress(concurrent.futures.CancelledError):
            _returned(work, future.result(), complain)


def describe(result):
    """A result or an error, in a form that can be compared and counted."""
    for kind, outcome in (
        (RejectedError, "rejected"),
        (TaskTimeoutError, "timeout"),
        (WorkerCrashError, "crash"),
        (TaskAbortedError, "cancelled"),
    ):
        if isinstance(result, kind):
            return outcome
    return repr(result)


@functools.cache
def _batched(pool, max_wait):
    return pool.batched(tasks.items, max_size=8, max_wait=max_wait)


def _run(pool, call):
    if call.max_wait is not None:
        return _batched(pool, call.max_wait)((call.serial, *call.args), priority=call.priority)
    return pool.run(call.fn, call.serial, *call.args, timeout=call.timeout, priority=call.priority)


async def _run_and_abort(pool, call, complain):
    async def abort():
        await anyio.sleep(call.abort_after)
        call.given_up = pool.abort(call.task_id)

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(abort)
            _returned(call, await _run(pool, call), complain)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    if call.given_up:
        complain(f"call {call.serial} was aborted, and still got its result")


def _returned(call, got, complain):
    call.outcome = "ok"
    if call.ends != "ok" or got != call.expected:
        complain(f"call {call.serial} of {call.fn} got {got!r:.300}")


@contextlib.contextmanager
def _judging(call, complain):
    call.outcome = "cancelled"
    try:
        yield
    except Exception as error:
        call.outcome, right = describe(error), True
        if call.outcome == "timeout":
            right = error.timeout == call.timeout
        elif call.outcome == "cancelled":
            right = call.abort_after is not None or call.aborted_at_start
        elif call.outcome not in ("rejected", "crash"):
            call.outcome = "error"
            if call.ends == "unknown":
                right = type(error) is UnknownTaskError and error.name == call.fn
            else:
                right = call.ends == "error" and repr(error) == repr(LookupError(call.serial))
        if hasattr(error, "labels"):
            right &= (error.task_id, error.labels) == (call.task_id, call.labels)
        if not right:
            complain(f"call {call.serial} of {call.fn} got {error!r:.300}")
    if call.finished is None and not call.withdrawn:
        complain(f"the caller of {call.serial} resumed before task:finished")
    call.args = call.expected = None


async def _stream(pool, call, complain):
    number = 0
    async with pool.stream(call.fn, call.serial, *call.args) as items:
        async for item in items:
            if item != (call.serial, number, bytes([number % 256]) * call.padding):
                complain(f"item {number} of stream {call.serial} is {item!r:.300}")
            number += 1
            if number == 1 and call.inner:
                await use_pool(pool, call.inner, complain)
            if number == 1 and call.pause:
                await anyio.sleep(call.pause)
            if number == call.read:
                call.given_up = True
                return
    if number != call.length:
        complain(f"stream {call.serial} ended after {number} items of {call.length}")
    _returned(call, call.serial, complain)


async def _map(pool, batch):
    source = _one_by_one(batch.items) if batch.async_source else batch.items
    options = {"chunksize": batch.size, "return_exceptions": batch.keep_going}
    if not batch.lazy:
        batch.got = [describe(result) for result in await pool.map(tasks.item, source, **options)]
        return
    async with pool.imap(tasks.item, source, ordered=batch.ordered, **options) as results:
        async for result in results:
            if _is_last(batch, result):
                break


async def _one_by_one(items):
    for item in items:
        yield item


def _is_last(batch, result):
    batch.got.append(describe(result))
    return len(batch.got) == batch.read


@contextlib.contextmanager
def _noting_the_end(batch):
    try:
        yield
    except Exception as error:
        batch.raised = describe(error)
    batch.given_up = batch.raised is not None or len(batch.got) == batch.read
    for chunk in batch.calls:
        chunk.given_up = batch.given_up


async def in_thread(function):
    """Not anyio's threads, which outlive their work and would count as a leak."""
    future = concurrent.futures.Future()

    def call():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    (thread := threading.Thread(target=call, daemon=True)).start()
    while thread.is_alive():
        await anyio.sleep(0.005)
    return future.result()
