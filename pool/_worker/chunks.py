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
from .chunk_records import NUMBERS, Recorder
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

    `last` is empty, or holds one more result, which was too late or too large for a record. An
    item that raises fails the task, as it would fail a task of its own.
    """
    items, form, timeout, journal, saves_results, _ = chunk
    return _AutomaticChunk(runner, task, timeout, journal, saves_results).run(fn, items, form)


class _AutomaticChunk:
    """Its two loops are the whole cost of a trivial item, so they are written for speed.

    Each keeps a result and then looks at STOP. Whoever stops the chunk sets STOP and then counts
    the results, so only the item right after that count can still run.
    """

    def __init__(
        self, runner: Runner, task: RunningTask, timeout: float, journal: Any, saves_results: bool
    ) -> None:
        self._runner, self._task, self._timeout = runner, task, timeout
        self._saves_results = saves_results
        self._records: list[Any] = []
        # A pool on another machine has no journal, and gets each record in a message.
        self._memory: Any = bytearray(LIST_START) if journal is None else journal.view.obj
        self._finished = memoryview(self._memory)[FINISHED].cast("i")
        self._write: Callable[[bytes], object]
        if journal is None:
            self._write = lambda record: runner.control.send_off_clock(wire.ITEM, task.id, record)
        else:
            journal.view.obj.seek(RECORDS_START)
            self._write = journal.view.obj.write
        # Reading the clock doubles the cost of an item, so the pool does it instead where it can. A
        # long timeout is then counted from the stop, which comes just after the slow item begins.
        self._is_timed = journal is None or timeout < (_NEVER if saves_results else _LONG_TIMEOUT)
        self._counts_from_stop = not self._is_timed and timeout < _NEVER

    def run(self, fn: Callable[..., Any], items: Any, form: int) -> object:
        runner, task, began = self._runner, self._task, clock.now()
        call = fn if form == ARGUMENT else lambda args: fn(*args)
        pack = self._pack_in_time if self._is_timed else runner.pack
        recorder = Recorder(pack, copies_instances=not self._saves_results)
        loop = self._run_with_care if self._is_timed or self._saves_results else self._run_quickly
        runner.control.on_stop_chunk(task, self._stop)
        self._memory[BEGUN] = 1
        try:
            last = loop(self._load_and_call if form == PICKLED_CALL else call, items, recorder)
            return self._records, recorder.has_pickles, last
        finally:
            self._stop()
            if process.is_worker:  # In a fork, another thread may have left the lock held.
                runner.control.on_stop_chunk(task, None)
            if (self._is_timed or self._timeout < _NEVER) and task.since is not None:
                # Report the run time of all the items, as far as that cannot look like a timeout.
                room = max(self._timeout - clock.run_time(task), 0) / 2
                task.since = max(began, task.since - room)

    def _run_quickly(self, call: Callable[[Any], Any], items: Any, recorder: Recorder) -> list[Any]:
        """For a plain `map`, which neither saves nor times each item."""
        task, memory, records, size = self._task, self._memory, self._records, 0
        number_type = None  # That of the latest number, as this is quicker to check than a set.
        for item in items:
            value = call(item)
            if type(value) is number_type and process.is_worker:
                records.append(value)
            elif type(value) is str and process.is_worker:
                if (size := size + len(value)) > MAX_BYTES:
                    return [value]
                records.append(value)
            else:
                if type(value) is CoroutineType:
                    value = self._runner.wait(value, task)
                if task.cancelled or not process.is_worker:
                    return [value]
                record, added = recorder.record(value)
                if (size := size + added) > MAX_BYTES:
                    return [value]
                records.append(record)
                if type(value) in NUMBERS:
                    number_type = type(value)
            if memory[STOP]:
                break
        return []

    def _run_with_care(
        self, call: Callable[[Any], Any], items: Any, recorder: Recorder
    ) -> list[Any]:
        task, memory, finished, write = self._task, self._memory, self._finished, self._write
        is_timed, saves_results, size = self._is_timed, self._saves_results, 0
        # An item that passes its timeout also passes `until`, and so is never recorded as finished.
        now = monotonic()
        until, paused = now + min(TIME_SLICE, self._timeout / 2), now - clock.now()
        for count, item in enumerate(items, 1):
            record = value = call(item)
            if type(value) is CoroutineType:
                record = value = self._runner.wait(value, task)
            if task.cancelled or not process.is_worker:
                return [value]
            if is_timed and (now := monotonic()) > until:
                return [value]
            if type(value) not in NUMBERS:
                record, added = recorder.record(value)
                if (size := size + added) > MAX_BYTES:
                    return [value]
                if is_timed and type(record) is set and (now := monotonic()) > until:
                    memory[STOP] = 1
            if is_timed:
                task.since = now - paused  # The timeout starts afresh for the next item.
            if saves_results:
                try:
                    write(dumps(record, MARSHAL_VERSION))
                except ValueError:  # The journal is full.
                    return [value]
                finished[0] = count
            else:
                self._records.append(record)
            if memory[STOP]:
                break
        return []

    def _stop(self) -> int:
        """Start no further item. Returns how many have a record."""
        self._memory[STOP] = 1
        if self._counts_from_stop and self._task.since is not None:
            self._task.since = clock.now()
        self._counts_from_stop = False
        return self._finished[0] if self._saves_results else len(self._records)

    def _load_and_call(self, pickled_call: bytes) -> Any:
        task = self._task
        task.loading, task.part = True, "argument"
        fn, args, _ = self._runner.load(task, pickled_call)
        if self._is_timed:
            task.since = clock.now()
        return fn(*args)

    def _pack_in_time(self, value: object) -> bytes | Payload:
        task = self._task
        since, task.since = task.since, clock.now() + PACKING_GRACE
        try:
            return self._runner.pack(value)
        finally:
            task.since = since
