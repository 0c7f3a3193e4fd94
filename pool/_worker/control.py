"""The helper thread: it delivers cancellations and says what tasks are doing."""

from __future__ import annotations

from _thread import RLock, allocate_lock, get_ident, start_new_thread

from .._transport import wire
from .._transport.codec import dumps
from .channel import read_frames
from .clock import clock
from .frames import stacks_of
from .job import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._transport.codec import Payload
    from .channel import Channel

# A write to the pool takes well under this, unless the pool is not reading.
_WRITE_TIME = 0.01


class Control:
    def __init__(self, channel: Channel, concurrency: int) -> None:
        self.jobs: dict[int, Job] = {}
        self._channel = channel
        # Keeps the STATUS frames of a job in the order of the states that they report.
        self._lock = RLock()
        # Requests can overtake their task's frame, or come after its end; the newest are kept.
        self._early: dict[tuple[int, int], None] = {}
        self._max_early = 256 + 2 * concurrency
        _start_thread(self._serve)
        _start_thread(lambda: clock.watch(self.jobs))

    def begin(self, task_id: int) -> Job:
        job = Job(task_id)
        with self._lock:
            self.jobs[task_id] = job
            if self._early:
                job.cancelled = (wire.CANCEL, task_id) in self._early
                if (wire.PROBE, task_id) in self._early:
                    job.since = None
        return job

    def pause(self, job: Job) -> None:
        """Stop the job's clock. Said ahead, since what follows may hold the GIL."""
        with self._lock:
            if job.since is not None:
                job.since = None
                self._channel.send(wire.STATUS, job.id, run_time=wire.OFF_CLOCK)

    def resume(self, job: Job, elapsed: float = 0.0) -> None:
        with self._lock:
            self._channel.send(wire.STATUS, job.id, run_time=elapsed)
            job.since = clock.now() - elapsed

    def send_off_clock(self, kind: int, task_id: int, body: bytes | Payload, cost: int = 0) -> None:
        """Send from within a task. Waiting for the pool to read does not count as its run time."""
        send = self._channel.send
        self.wait_for_pool(lambda: send(kind, task_id, body, credit=cost), _WRITE_TIME)

    def wait_for_pool(self, wait: Callable[[], object], counted: float) -> None:
        """At most `counted` seconds of the wait are run time of this thread's tasks."""
        thread = get_ident()
        clock.waiting[thread] = limit = clock.now() + counted
        try:
            wait()
        finally:
            if (excess := clock.now() - limit) > 0:
                for job in list(self.jobs.values()):
                    if job.thread == thread and job.since is not None:
                        job.since += excess
            clock.waiting.pop(thread, None)

    def _serve(self) -> None:
        for kind, _, task_id, _, _, _, credit, _ in read_frames(self._channel.control):
            if kind == wire.TRIM:
                self._channel.trim(idle=not self.jobs)
            elif kind == wire.STACKS:
                stacks = stacks_of(list(self.jobs.values()))
                self._channel.send(wire.STACKS, task_id, dumps(stacks, 5))
            else:
                self._answer(kind, task_id, credit)

    def _answer(self, kind: int, task_id: int, credit: int) -> None:
        with self._lock:
            job = self.jobs.get(task_id)
            if job is None and kind != wire.CREDIT:
                self._early[kind, task_id] = None
                if len(self._early) > self._max_early:
                    del self._early[next(iter(self._early))]
            if kind == wire.PROBE:
                elapsed = job.elapsed() if job else wire.OFF_CLOCK
                stack = stacks_of([job]).get(task_id, []) if job else []
                self._channel.send(wire.STATUS, task_id, dumps(stack, 5), run_time=elapsed)
                return
        if job is not None:
            if kind == wire.CANCEL:
                job.cancelled = True
            job.credit += credit
            if wake := job.wake:
                wake()


def _start_thread(target: Callable[[], None]) -> None:
    """Waits for it, since until a thread has begun, it hides all others from a crash dump."""
    begun = allocate_lock()
    begun.acquire()

    def run() -> None:
        begun.release()
        target()

    start_new_thread(run, ())
    begun.acquire()
