"""The helper thread: it delivers cancellations and says what tasks are doing."""

from __future__ import annotations

import sys
from _thread import RLock, allocate_lock, start_new_thread
from time import monotonic

from .. import _wire
from .._codec import dumps
from .channel import read_frames
from .job import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    from .channel import Channel


class Control:
    def __init__(self, channel: Channel, concurrency: int) -> None:
        self.jobs: dict[int, Job] = {}
        self._channel = channel
        # Keeps the STATUS frames of a job in the order of the states that they report.
        self._lock = RLock()
        # Requests can overtake their task's frame, or come after its end; the newest are kept.
        self._early: dict[tuple[int, int], None] = {}
        self._max_early = 256 + 2 * concurrency
        # Until a thread has begun, it hides all others from a crash dump.
        self._begun = allocate_lock()
        self._begun.acquire()
        start_new_thread(self._serve, ())
        self._begun.acquire()

    def begin(self, task_id: int) -> Job:
        job = Job(task_id)
        with self._lock:
            self.jobs[task_id] = job
            if self._early:
                job.cancelled = (_wire.CANCEL, task_id) in self._early
                if (_wire.PROBE, task_id) in self._early:
                    job.since = None
        return job

    def pause(self, job: Job) -> None:
        """Stop the job's clock. Said ahead, since what follows may hold the GIL."""
        with self._lock:
            if job.since is not None:
                job.since = None
                self._channel.send(_wire.STATUS, job.id, b"", _wire.OFF_CLOCK)

    def resume(self, job: Job, elapsed: float = 0.0) -> None:
        with self._lock:
            job.since = monotonic() - elapsed
            self._channel.send(_wire.STATUS, job.id, b"", elapsed)

    def _serve(self) -> None:
        self._begun.release()
        for kind, _, task_id, amount, _, _, _ in read_frames(self._channel.control):
            if kind == _wire.TRIM:
                self._channel.trim()
            elif kind == _wire.STACKS:
                stacks = {job.id: _stack_of(job) for job in list(self.jobs.values())}
                self._channel.send(_wire.STACKS, task_id, dumps(stacks, 5))
            else:
                self._answer(kind, task_id, amount)

    def _answer(self, kind: int, task_id: int, amount: float) -> None:
        with self._lock:
            job = self.jobs.get(task_id)
            if job is None and kind != _wire.CREDIT:
                self._early[kind, task_id] = None
                if len(self._early) > self._max_early:
                    del self._early[next(iter(self._early))]
            if kind == _wire.PROBE:
                elapsed = job.elapsed() if job else _wire.OFF_CLOCK
                stack = _stack_of(job) if job else []
                self._channel.send(_wire.STATUS, task_id, dumps(stack, 5), elapsed)
                return
        if job is not None:
            if kind == _wire.CANCEL:
                job.cancelled = True
            job.credit += amount
            if wake := job.wake:
                wake()


def _stack_of(job: Job) -> list[tuple[str, int, str]]:
    """Raw locations, innermost first. Formatting would need imports, and so many GIL waits."""
    if job.coroutine is not None and not job.coroutine.cr_running:
        frames = list(_awaited(job.coroutine))[::-1]
    else:
        frames = list(_callers(sys._current_frames().get(job.thread)))
    return [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames[:200]]


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _awaited(awaitable: object) -> Iterator[FrameType]:
    while awaitable is not None:
        if type(awaitable).__name__ == "async_generator_asend":
            import gc

            # A step of an async generator has no attribute that leads to the generator.
            awaitable = gc.get_referents(awaitable)[0]
        for frame, inner in (
            ("cr_frame", "cr_await"),
            ("gi_frame", "gi_yieldfrom"),
            ("ag_frame", "ag_await"),
        ):
            if found := getattr(awaitable, frame, None):
                yield found
                awaitable = getattr(awaitable, inner)
                break
        else:
            return
