"""The tasks of a batch, as the pool sees them. `_worker/chunks.py` runs them."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from typing import Any

from .._engine.call import Call
from .._errors import SerializationError, TaskAbortedError, name_the_task
from .._transport import wire
from .._transport.codec import ReceivedPayload, loads
from .._transport.shared_buffer import SharedBuffer
from .._worker.chunks import BEGUN, FINISHED, JOURNAL_SIZE, LIST_START, RECORDS_START, STOP


class Failure:
    """Stands for `count` items in a row that have no result."""

    def __init__(self, error: Any, count: int = 1, was_cancelled: bool = False) -> None:
        self.error, self.count, self.was_cancelled = error, count, was_cancelled

    def __len__(self) -> int:
        return self.count


Results = list[Any] | Failure


class Chunk(Call):
    """One item, or `count` items of a fixed chunk, from position `start` in the batch."""

    __slots__ = ("count", "on_end", "start")
    count: int
    on_end: Callable[[Any], None]
    start: int

    def deliver(self) -> None:
        self.on_end(self)

    def was_cancelled(self) -> bool:
        """An abort does not count: it fails one task of the batch, as a timeout does."""
        return self.outcome == "cancelled" and not isinstance(self.value, TaskAbortedError)

    def results(self) -> Results:
        if self.outcome != "ok":
            return Failure(self.value, self.count, self.was_cancelled())
        if self.kind != wire.CHUNK:
            return [self.value]
        values: list[Any] = self.value[0]
        for index, report in self.value[1].items():
            values[index] = report.rebuild()
            name_the_task(values[index], self.id, self.labels)
        return values


class Journal:
    """Memory in which a worker shows how far it is with an automatic chunk."""

    def __init__(self) -> None:
        self.buffer = SharedBuffer(JOURNAL_SIZE)
        self.memory = self.buffer.view
        self.finished = self.memory[FINISHED].cast("i")

    def reset(self) -> None:
        self.memory[STOP] = self.memory[BEGUN] = self.finished[0] = 0

    def records(self, count: int) -> list[Any]:
        self.memory[LIST_START:RECORDS_START] = b"[" + count.to_bytes(4, "little")
        records: list[Any] = marshal.loads(self.memory[LIST_START:])
        return records


class AutomaticChunk(Chunk):
    """Items of which the worker runs as many as fit, in order. The rest are given back.

    A worker on another machine has no journal, and sends each record as it is made.
    """

    def __init__(self, items: Sequence[Any], journal: Journal | None, saves_results: bool) -> None:
        super().__init__(kind=wire.AUTOMATIC_CHUNK)
        self.items = items  # Those that have not been given back.
        self.journal = journal
        self.is_stopping = False
        self.ask_at = 0.0  # When its worker may next be asked where it has stopped.
        self.counted = 0  # Finished items that have been reported as progress.
        self.collected = 0  # Results that have been passed on.
        self._saves_results = saves_results
        self._received: list[bytes] = []
        self._answer: int | None = None

    def add_item(self, item: ReceivedPayload, cost: float) -> None:
        if item.size:
            self._received.append(bytes(item.content or b""))
        else:
            self._answer = int(cost)

    def has_begun(self) -> bool:
        return self.worker is not None and (self.journal is None or self.journal.memory[BEGUN] > 0)

    def stop(self) -> None:
        """Ask the worker to start no further item."""
        self.is_stopping = True
        if self.journal is not None:
            self.journal.memory[STOP] = 1

    def stopped_at(self) -> int | None:
        """Of a stopping chunk, the last item that can still run. None if its worker must say."""
        return self.finished() if self._saves_results and self.journal else self._answer

    def finished(self) -> int:
        """How many items are known to have a record."""
        if self.outcome == "ok" and not self._saves_results:
            return len(self.value[0])
        if not self._saves_results:
            return self._answer or 0
        return len(self._received) if self.journal is None else self.journal.finished[0]

    def new_results(self, finished: int) -> list[Results]:
        """Those of the first `finished` items that have arrived, less those already collected."""
        if self._saves_results:
            return self._load(self._saved_records(finished)) if finished > self.collected else []
        if self.outcome != "ok":
            return []
        records, has_pickles, _ = self.value
        return self._load(records) if has_pickles else [records]

    def ending(self, finished: int) -> Results:
        """What the end of the task means for the items that have no record."""
        if self.outcome == "ok":
            last: list[Any] = self.value[2]
            return last
        left, was_cancelled = len(self.items) - finished, self.was_cancelled()
        if not self._saves_results:
            return Failure(self.value, max(left, 1), was_cancelled)
        blamed = left if was_cancelled or not self._is_fully_recorded() else min(left, 1)
        return Failure(self.value, blamed, was_cancelled) if blamed else []

    def _saved_records(self, count: int) -> list[Any]:
        if self.journal is None:
            return [*map(marshal.loads, self._received[self.collected : count])]
        return self.journal.records(count)[self.collected :]

    def _is_fully_recorded(self) -> bool:
        """Whether the pool knows of every item that finished, now that the task has ended."""
        if self.journal is not None or self.outcome in ("ok", "error"):
            return True
        # A node sends all that its worker wrote before it reports the worker's own death.
        return self.outcome == "crash" and self.value.cause not in ("node-lost", "killed")

    def _load(self, records: list[Any]) -> list[Results]:
        """Unpickle the results, in runs that are split at any which cannot be unpickled."""
        runs: list[Results] = []
        values: list[Any] = []
        for record in records:
            try:
                values.append(loads(*record) if type(record) is set else record)
            except KeyboardInterrupt:
                raise
            except BaseException as cause:
                error = SerializationError.about("result", "unpickled", cause)
                name_the_task(error, self.id, self.labels)
                runs += values, Failure(error)
                values = []
        return [*runs, values]
