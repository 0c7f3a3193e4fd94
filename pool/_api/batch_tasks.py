"""Turns the items of a batch into tasks, and their results back into one sequence."""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from .._engine.call import Call, next_id
from .._engine.core import Core
from .._engine.driver import Driver
from .._errors import PoolClosedError
from .._loops.loop import Callback, nothing
from .._scheduling import errors
from .._scheduling.records import SMALL
from .._transport import wire
from .._transport.codec import INLINE_LIMIT
from .._values.timing import NEVER
from .._worker.chunks import ARGUMENT, TIME_SLICE
from .chunk import AutomaticChunk, Chunk, Failure, Journal, Results
from .chunk_items import pack_items
from .chunk_sizes import MIN_ITEMS, ChunkSizes
from .waiting_items import WaitingItems

_CHECK_EVERY = 0.004  # How often running chunks are checked for having used their time slice.
_UNREAD_WINDOWS = 4  # How many windows of results may wait for a slow item, or for the reader.
_MAX_LAZY_CHUNK = 4096
# The chunks of an `imap` grow only with what has been read, so a short read takes few items.
_LAZY_GROWTH = 16


@dataclass(frozen=True)
class Plan:
    """What the caller asked of a batch."""

    model: Call  # The function and the options of each task.
    chunksize: int | None
    form: int = ARGUMENT
    ordered: bool = True
    return_exceptions: bool = False
    is_lazy: bool = False  # It runs only a little ahead of its reader.
    saves_results: bool = True  # False if one failure makes all its results useless.
    stops_at_failure: bool = True
    keeps_its_place: bool = False  # Calls that are made later wait for all its items.


class BatchTasks:
    """Runs on the event loop. Its owner adds items, and takes results from `ready`.

    It keeps just enough tasks in flight to fill the workers, so that `run` callers wait little.
    """

    def __init__(
        self,
        core: Core,
        driver: Driver,
        plan: Plan,
        context: contextvars.Context,
        on_results: Callback,
    ) -> None:
        self.ready: deque[Results] = deque()
        self.running: set[Chunk] = set()
        self.waiting = WaitingItems()
        self.read = 0  # Items whose results the owner has taken.
        self.newly_finished = 0
        self.failed_to_send = False  # A task has ended without reaching a worker.
        self.failure: Failure | None = None  # The first that stops the batch.
        self._core, self._driver, self._plan = core, driver, plan
        self._context = context
        self._on_results = on_results
        self._id = next_id()
        self._place = self._id if plan.keeps_its_place else 0
        rules = core.config.rules
        self.sizes = ChunkSizes(rules.size, rules.concurrency, core.timing)
        self._shares_memory = core.config.launcher.capabilities.passes_descriptors
        self._may_chunk = plan.chunksize is None and self._chunks_cannot_be_noticed()
        self._early: dict[int, Results] = {}  # Results that wait for earlier ones, by position.
        self._next_position = 0
        self._top_up_at = 0  # More is sent once no more than this many tasks are in flight.
        self._no_more_items = self._is_stopped = self._dispatch_is_due = False
        self._last_wanted = NEVER  # Items after this position are not sent.
        self._refusal: Callable[[], BaseException] | None = None
        self._unsplit: set[AutomaticChunk] = set()  # Those that may yet give items back.
        self._journals: list[Journal] = []  # Unused.
        self._cancel_check: Callback | None = None

    def _chunks_cannot_be_noticed(self) -> bool:
        rules, plan = self._core.config.rules, self._plan
        if rules.max_tasks_per_worker < NEVER:  # It counts items.
            return False
        if self._shares_memory:
            return True
        # With no journal, the pool cannot tell which items had started when a node was lost, or
        # when it had to stop a task by force.
        outlasts_timeouts = plan.model.timeout < NEVER and not plan.stops_at_failure
        return not (plan.return_exceptions or outlasts_timeouts or rules.concurrency > 1)

    # For the owner

    def add(self, items: Sequence[Any]) -> None:
        self.waiting.add(items)
        self.dispatch()

    def end_items(self) -> None:
        self._no_more_items = True
        self.dispatch()

    def room(self) -> int:
        """How many more items to add now."""
        if self.failure is not None:
            return 0
        window, size = self.sizes.window(), self._size()
        if size == 1 or not self._may_chunk:
            tasks = window - len(self.running)
            # Tiny tasks are topped up in bursts, which lets them share writes.
            room = tasks * size - self.waiting.count if tasks > len(self.running) // 4 else 0
        else:
            room = self.sizes.workers * size - self.waiting.count
        if self._plan.is_lazy:
            return min(room, self._most_unread(window, size) - (self.waiting.added - self.read))
        return room

    def has_ended(self) -> bool:
        return self._no_more_items and not (self.running or self.waiting.count)

    def is_chunking(self) -> bool:
        return self._may_chunk and self._size() > 1

    def refuse_unsent(self, error: Callable[[], BaseException]) -> None:
        """From now on, items that are not with a worker fail with this error."""
        self._refusal = error
        self._stop_chunks()
        self.dispatch()

    def stop(self) -> None:
        """Send and report nothing more. The owner then cancels what is `running`."""
        self._is_stopped = True
        self._stop_chunks()
        for held in self.ready, self._early, self.waiting, self._journals, self._unsplit:
            held.clear()
        self._on_results = nothing
        self._stop_checking()
        self._update_place()

    def _stop_chunks(self) -> None:
        for chunk in self._unsplit:
            chunk.stop()
            if chunk.journal is None:
                self._driver.stop_chunk(chunk)

    def closed_error(self) -> PoolClosedError:
        return errors.closed(self._core.name, "was closed before the batch was finished")

    # Sending

    def _size(self) -> int:
        if not self._may_chunk:
            return self._plan.chunksize or 1
        size = self.sizes.size()
        if size > 1 and self._plan.is_lazy:
            earned = self.read // (_LAZY_GROWTH * self.sizes.workers)
            return min(size, max(earned, 2 * MIN_ITEMS), _MAX_LAZY_CHUNK)
        return size

    def _most_unread(self, window: int, size: int) -> int:
        if self._may_chunk:
            return _UNREAD_WINDOWS * max(window, self.sizes.workers * size)
        return _UNREAD_WINDOWS * window * size

    def dispatch(self) -> None:
        """Send as many of the waiting items as there is room for."""
        if self.waiting.count:
            if self._driver.closing and self._driver.workers_are_ending:
                self._refusal = self._refusal or self.closed_error
            if self._refusal is not None:
                self._fail_waiting(self._refusal)
            else:
                self._send_waiting()
        if self._place:
            self._update_place()

    def _send_waiting(self) -> None:
        plan, sizes, waiting, running = self._plan, self.sizes, self.waiting, self.running
        sizes.resize(self._core.size)
        window, size = sizes.window(), self._size()
        # Tiny tasks are topped up in bursts, which lets them share writes.
        self._top_up_at = max(sizes.lanes, window * 3 // 4)
        most_unread = self._most_unread(window, size) if plan.is_lazy else NEVER
        while waiting.count:
            start, available = waiting.first_run()
            sent = start if plan.ordered else waiting.added - waiting.count
            allowed = min(self._last_wanted - start, most_unread - (sent - self.read))
            if allowed <= 0:
                return
            if self._may_chunk and size > 1 and available >= MIN_ITEMS:
                if len(running) >= sizes.lanes or len(self._unsplit) >= sizes.workers:
                    return
                share = sizes.share(waiting.count) if self._no_more_items else size
                if not self._send_automatic(start, min(size, share, available)):
                    window, size = sizes.window(), 1
            # One lane runs items strictly in order, so none may wait behind an automatic chunk.
            elif len(running) >= window or (self._unsplit and sizes.lanes == 1):
                return
            elif self._may_chunk or size == 1:
                self._send_singly(start, int(min(available, window - len(running), allowed)))
            elif available >= size or self._no_more_items:
                self._send_fixed(start, min(size, available))
            else:
                return

    def _send_singly(self, start: int, count: int) -> None:
        items, name = self.waiting.take(count), self._plan.model.name
        rows = zip(items, strict=True) if self._plan.form == ARGUMENT else items
        for position, args in enumerate(rows, start):
            self._submit(Chunk(), args, position, 1, name)

    def _send_fixed(self, start: int, count: int) -> None:
        plan, items = self._plan, [*self.waiting.take(count)]  # A short range is slow to pickle.
        args = items, plan.form, plan.return_exceptions
        # Chunks have a run-time estimate of their own, apart from single calls of the function.
        work = f"{plan.model.name} x{plan.chunksize}"
        self._submit(Chunk(kind=wire.CHUNK), args, start, count, work)

    def _send_automatic(self, start: int, count: int) -> bool:
        """Returns false, and sends nothing, if too few of the items fit in one chunk."""
        plan, model, items = self._plan, self._plan.model, self.waiting.peek(count)
        began = monotonic()
        packed = pack_items(self._driver.packing, model.fn, items, plan.form)
        self.sizes.items_packed(packed.length, packed.size, monotonic() - began)
        if packed.length < count:
            items, count = items[: packed.length], packed.length
            self.sizes.only_fit(count)
        if count < MIN_ITEMS:
            return False
        try:
            journal = self._new_journal()
        except OSError:
            self._may_chunk = False
            return False
        self.waiting.remove(count)
        self._unsplit.add(chunk := AutomaticChunk(items, journal, plan.saves_results))
        options = model.timeout, journal and journal.buffer, plan.saves_results
        args = packed.content, packed.form, *options, packed.needs
        self._submit(chunk, args, start, count, f"{model.name} in chunks")
        self._keep_checking()
        return True

    def _new_journal(self) -> Journal | None:
        if not self._shares_memory:
            return None
        journal = self._journals.pop() if self._journals else Journal()
        journal.reset()
        return journal

    def _submit(self, chunk: Chunk, args: object, start: int, count: int, work: str) -> None:
        model = self._plan.model
        chunk.start, chunk.count, chunk.on_end = start, count, self._on_end
        chunk.fn, chunk.args, chunk.timeout = model.fn, args, model.timeout
        chunk.name, chunk.estimate_key = model.name, work
        chunk.globals, chunk.directory = model.globals, model.directory
        chunk.by_name, chunk.in_batch, chunk.place = model.by_name, True, self._place
        self.running.add(chunk)
        self._context.run(self._core.identify, chunk)
        self._driver.submit(chunk, burst=True)

    def _fail_waiting(self, error: Callable[[], BaseException]) -> None:
        while self.waiting.count:
            start, count = self.waiting.first_run()
            self.waiting.remove(count)
            self._pass_on(start, Failure(error(), count, was_cancelled=True))
        self._on_results()

    def _update_place(self) -> None:
        if self._place:
            # A fixed chunk that waits to be filled holds no place: its source may need the pool.
            least = 1 if self._no_more_items else self._plan.chunksize or 1
            has_more = self.waiting.count >= least or (self._unsplit and self.sizes.lanes == 1)
            self._driver.hold_place(self._place, bool(has_more))

    # Chunks that run too long

    def _keep_checking(self) -> None:
        if self._unsplit and self._cancel_check is None:
            self._cancel_check = self._driver.loop.call_later(_CHECK_EVERY, self._check)

    def _stop_checking(self) -> None:
        if self._cancel_check is not None:
            self._cancel_check()
            self._cancel_check = None

    def _check(self) -> None:
        """Stop each chunk that has used its time slice. Split it if it has not ended since."""
        self._cancel_check = None
        if self._driver.forked:
            return
        now = monotonic()
        for chunk in list(self._unsplit):
            if not chunk.is_stopping:
                if chunk.has_begun() and now - (chunk.started or now) > TIME_SLICE:
                    chunk.stop()
            elif (last := chunk.stopped_at()) is not None:
                self._split(chunk, last)
            elif now > chunk.ask_at:
                chunk.ask_at = now + self._core.timing.check_interval
                self._driver.stop_chunk(chunk)
        self._keep_checking()

    def _split(self, chunk: AutomaticChunk, last: int) -> None:
        """Leave the chunk with only its slow item, so that the item holds up nothing else."""
        self._collect(chunk, last)
        self._give_back(chunk, last + 1)
        self.sizes.start_over()
        self.dispatch()
        self._on_results()

    def _give_back(self, chunk: AutomaticChunk, kept: int) -> None:
        self._unsplit.discard(chunk)
        if kept < len(chunk.items):
            self.waiting.put_back(chunk.start + kept, chunk.items[kept:])
            chunk.items = chunk.items[:kept]

    # Results

    def _on_end(self, chunk: Chunk) -> None:
        self.running.remove(chunk)
        if self._is_stopped:
            return
        if type(chunk) is AutomaticChunk:
            self._automatic_chunk_ended(chunk)
        else:
            was_large = chunk.packed_size is not SMALL or chunk.result_size >= INLINE_LIMIT
            self.sizes.task_ended(chunk.duration, chunk.outcome == "ok", was_large)
            self._pass_on(chunk.start, chunk.results())
        chunk.value = None
        if chunk.worker is None:
            self.failed_to_send = True
        if chunk.worker is None and self.waiting.count:
            self._dispatch_next_turn()
        elif len(self.running) <= self._top_up_at or type(chunk) is AutomaticChunk:
            self.dispatch()
        self._on_results()

    def _dispatch_next_turn(self) -> None:
        """Items that fail on the spot would otherwise keep the event loop until all had failed."""

        def dispatch() -> None:
            self._dispatch_is_due = False
            self.dispatch()
            self._driver.release(self._id)

        if self._driver.workers_are_ending:  # The loop may have no next turn.
            self.dispatch()
        elif not self._dispatch_is_due:
            self._dispatch_is_due = True
            self._driver.hold_open(self._id)
            self._driver.loop.call_soon(dispatch)

    def _automatic_chunk_ended(self, chunk: AutomaticChunk) -> None:
        was_stopped = chunk.is_stopping
        chunk.stop()  # Its worker may live on, as after a timeout.
        finished = chunk.finished()
        self._collect(chunk, finished)
        ending: Results = []
        if chunk.outcome == "error" and not chunk.has_begun():
            # No item is to blame. In a task of its own, each gets the outcome that it deserves.
            self._may_chunk = False
        else:
            ending = chunk.ending(finished)
        self._pass_on(chunk.start + finished, ending)
        ran = finished + len(ending)
        self._give_back(chunk, ran)
        self.sizes.chunk_ended(chunk.duration, ran, was_whole=ran == chunk.count)
        if was_stopped and ran < chunk.count:
            self.sizes.start_over()
        if chunk.journal is not None and chunk.outcome == "ok":
            self._journals.append(chunk.journal)
        if not self._unsplit:
            self._stop_checking()

    def _collect(self, chunk: AutomaticChunk, finished: int) -> None:
        """Report the first `finished` items, and pass on the results that have come of them."""
        counted_before = self.newly_finished
        for results in chunk.new_results(finished):
            self._pass_on(chunk.start + chunk.collected, results)
            chunk.collected += len(results)
        self.newly_finished = counted_before + finished - chunk.counted
        chunk.counted = finished

    def _pass_on(self, start: int, results: Results) -> None:
        if isinstance(results, list):
            if not results:
                return
            self.newly_finished += len(results)
        elif self._plan.return_exceptions and not results.was_cancelled:
            self.newly_finished += results.count
            results = [results.error] * results.count
        elif self._plan.stops_at_failure:
            self.failure = results if self.failure is None else self.failure
            self._last_wanted = min(self._last_wanted, start if self._plan.is_lazy else 0)
        if not self._plan.ordered:
            self.ready.append(results)
            return
        self._early[start] = results
        while self._next_position in self._early:
            self.ready.append(results := self._early.pop(self._next_position))
            self._next_position += len(results)
