"""Runs the items of a chunk, which is one task of a `map`.

A fixed chunk has the `chunksize` that the caller chose, and succeeds or fails as a whole.

An automatic chunk runs until the pool asks it to stop, an item fails, or its results grow large.
If a batch outlasts faults, its chunks save each result in a journal, which is memory that the pool
shares. So even after a crash the pool has those results, knows which item to blame, and can send
the later items again.
"""

from __future__ import annotations

from marshal import dumps
from time import monotonic
from types import CoroutineType

from .._in_worker import process
from .._transport import wire
from .._transport.codec import INLINE_LIMIT
from .clock import PACKING_GRACE, clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from .._in_worker import RunningTask
    from .._transport.codec import Payload
    from .control import Control

    class Runner(Protocol):
        control: Control

        def load(self, task: RunningTask, payload: bytes) -> tuple[Any, Any, Any]: ...
        def wait(self, coroutine: Any, task: RunningTask) -> Any: ...
        def pack(self, value: object) -> bytes | Payload: ...
        def report(self, error: BaseException) -> object: ...


# What each item of a chunk is: the one argument, a tuple of arguments, or a whole pickled call.
ARGUMENT, ARGUMENTS, PICKLED_CALL = range(3)

# The places in a journal. The pool sets STOP, and the worker sets BEGUN and counts in FINISHED.
STOP, BEGUN, FINISHED = 0, 1, slice(4, 8)
# If the pool needs the results that precede a fault, a record of each follows, in marshal's
# format. The five bytes before the records are for the pool to write the start of a list.
LIST_START, RECORDS_START = 8, 13
JOURNAL_SIZE = 512 << 10
MARSHAL_VERSION = 2  # The fastest, since it does not look for repeated objects.

TIME_SLICE = 0.01  # After this long, an automatic chunk is stopped at the end of an item.
MAX_BYTES = 256 << 10  # The most that an automatic chunk's items, or its results, should take.
_LONG_TIMEOUT = 5.0
_NEVER = float("inf")  # Not from `_timing`, which is slow to import.
NUMBERS = frozenset({type(None), bool, int, float})


def run_fixed(runner: Runner, task: RunningTask, fn: Callable[..., Any], chunk: Any) -> object:
    """Returns the results, and reports of failures by position."""
    items, form, keep_going = chunk
    values: list[Any] = []
    failures: dict[int, Any] = {}
    remaining = iter(items)
    while True:
        try:
            for item in remaining:
                value = fn(*item) if form else fn(item)
                if type(value) is CoroutineType:
                    value = runner.wait(value, task)
                values.append(value)
                if task.cancelled or not process.is_worker:
                    break
            return values, failures
        except BaseException as error:
            if task.cancelled or not (keep_going and process.is_worker):
                raise
            failures[len(values)] = runner.report(error)
            values.append(None)


def run_automatic(runner: Runner, task: RunningTask, fn: Callable[..., Any], chunk: Any) -> object:
    """Returns the records that are not in the journal, whether any is a pickle, and `last`.

    A record is a result that cannot change, or else a list that holds its pickle. `last` is empty,
    or holds one more result, which was too late or too large for a record. An item that raises
    fails the task, as it would fail a task of its own.

    This loop is the whole cost of a trivial item, so it is written for speed.
    """
    items, form, timeout, journal, saves_results, _ = chunk
    # A pool on another machine has no journal, and gets each record in a message.
    memory = bytearray(LIST_START) if journal is None else journal.view.obj
    finished = memoryview(memory)[FINISHED].cast("i")
    write: Any = None
    if saves_results and journal is None:
        write = lambda record: runner.control.send_off_clock(wire.ITEM, task.id, record)  # noqa: E731
    elif saves_results:
        journal.view.obj.seek(RECORDS_START)
        write = journal.view.obj.write
    # Reading the clock doubles the cost of an item, so the pool does it instead where it can. A
    # long timeout is then counted from the stop, which comes just after the slow item has begun.
    is_timed = journal is None or timeout < (_NEVER if saves_results else _LONG_TIMEOUT)
    counts_from_stop = not is_timed and timeout < _NEVER
    # An item that passes its timeout also passes `until`, and so is never recorded as finished.
    began = now = monotonic()
    until, paused = began + min(TIME_SLICE, timeout / 2), began - clock.now()
    call = _caller(runner, task, fn, form, is_timed)
    records: list[Any] = []
    count, size, has_pickles = 0, 0, False
    quick_type = None  # Results of this type need no more than to be appended.

    def stop() -> int:
        nonlocal counts_from_stop
        memory[STOP] = 1
        if counts_from_stop and task.since is not None:
            task.since = clock.now()
        counts_from_stop = False
        return finished[0] if saves_results else len(records)

    runner.control.on_stop_chunk(task, stop)
    memory[BEGUN] = 1
    try:
        for item in items:
            value = call(item)
            if type(value) is quick_type and process.is_worker:
                records.append(value)
            else:
                if type(value) is CoroutineType:
                    value = runner.wait(value, task)
                if task.cancelled or not process.is_worker:
                    return records, has_pickles, [value]
                if is_timed and (now := monotonic()) > until:
                    return records, has_pickles, [value]
                record = value
                if (kind := type(value)) in NUMBERS:
                    quick_type = None if is_timed or write else kind
                elif kind is str or kind is bytes:
                    size += len(value)
                else:
                    # Pickled now, because the next item could change it.
                    data = _pack_in_time(runner, task, value) if is_timed else runner.pack(value)
                    if type(data) is not bytes or len(data) >= INLINE_LIMIT:
                        return records, has_pickles, [value]
                    record, has_pickles, size = [data], True, size + len(data)
                    if is_timed and (now := monotonic()) > until:
                        memory[STOP] = 1
                if size > MAX_BYTES:
                    return records, has_pickles, [value]
                if is_timed:
                    task.since = now - paused  # The timeout starts afresh for the next item.
                if write is None:
                    records.append(record)
                else:
                    try:
                        write(dumps(record, MARSHAL_VERSION))
                    except ValueError:  # The journal is full.
                        return records, has_pickles, [value]
                    finished[0] = count = count + 1
            # Whoever stops the chunk sets STOP and then counts the results. With the opposite order
            # here, only the item right after that count can still run.
            if memory[STOP]:
                break
        return records, has_pickles, []
    finally:
        if counts_from_stop:
            stop()
        if process.is_worker:  # In a fork, another thread may have left the lock held.
            runner.control.on_stop_chunk(task, None)
        if (is_timed or timeout < _NEVER) and task.since is not None:
            # Report the run time of all the items, as far as that cannot look like a timeout.
            room = max(timeout - clock.run_time(task), 0) / 2
            task.since = max(began - paused, task.since - room)


def _caller(
    runner: Runner, task: RunningTask, fn: Callable[..., Any], form: int, is_timed: bool
) -> Callable[[Any], Any]:
    """The function that runs one item of this form."""

    def load_and_call(item: bytes) -> Any:
        task.loading, task.part = True, "argument"
        fn, args, _ = runner.load(task, item)
        if is_timed:
            task.since = clock.now()
        return fn(*args)

    if form == PICKLED_CALL:
        return load_and_call
    return fn if form == ARGUMENT else lambda args: fn(*args)


def _pack_in_time(runner: Runner, task: RunningTask, value: object) -> bytes | Payload:
    since, task.since = task.since, clock.now() + PACKING_GRACE
    try:
        return runner.pack(value)
    finally:
        task.since = since
