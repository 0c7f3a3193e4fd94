"""Large copies between the pool and its workers, and the memory that is kept for them."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from time import monotonic
from typing import Any

from .._loops.loop import Callback, Loop
from .._transport.array_buffers import ArrayBuffers
from .._transport.segments import MAX_KEPT, Segments
from .._values.timing import NEVER, Timing

_MAX_STORES = 8  # Each holds a descriptor, and more at once would not be faster.


class Transfers:
    def __init__(self, workers: int, loop: Loop, settle: Callback, timing: Timing) -> None:
        self.segments = Segments(count=min(workers, MAX_KEPT))
        self.array_buffers = ArrayBuffers(count=2 * workers)
        self.threads: set[threading.Thread] = set()
        self.callbacks: deque[Callback] = deque()  # For `Driver.settle` to run.
        self.trim_at = NEVER
        self._loop, self._settle, self._timing = loop, settle, timing
        self._stores = 0
        self._waiting: deque[Callback] = deque()

    def store(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """`copy`, into a segment. Only a few of those run at once."""

        def finish(result: Any) -> None:
            self._stores -= 1
            if self._waiting:
                self._waiting.popleft()()
            then(result)

        if self._stores < _MAX_STORES:
            self._stores += 1
            self.copy(work, finish)
        else:
            self._waiting.append(functools.partial(self.store, work, then))

    def copy(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        """Run `work` in a thread, and then `then` on the loop with what it returns or raises."""

        def attempt() -> Any:
            try:
                return work()
            except BaseException as error:
                return error

        def finish(results: list[Any]) -> None:
            thread.join()
            self.threads.discard(thread)
            then(results.pop())
            self._settle()

        def run() -> None:
            # In a list, so that no handle or frame outlives the value's delivery with it.
            self._loop.call_from_thread(functools.partial(finish, [attempt()]))

        self.note_use()
        thread = threading.Thread(target=run, name="glasspool-copy", daemon=True)
        try:
            # On a free-threaded build, a thread inherits the context that it is started in.
            Context().run(thread.start)
            self.threads.add(thread)
        except RuntimeError:  # No thread can be started, as at interpreter exit.
            self.callbacks.append(functools.partial(then, attempt()))

    def note_use(self) -> None:
        self.trim_at = monotonic() + self._timing.trim_after

    def trim(self) -> None:
        self.trim_at = NEVER
        self.segments.trim()
        self.array_buffers.trim()

    def abandon(self) -> None:
        self._waiting.clear()
        while self.threads:
            self.threads.pop().join(1)
