"""The helper thread: it delivers cancellations and says what tasks are doing."""

from __future__ import annotations

from _thread import RLock, allocate_lock, get_ident, start_new_thread

from .._in_worker import RunningTask
from .._transport import wire
from .._transport.codec import dumps
from .channel import read_frames
from .clock import clock
from .meter import Meter
from .sampler import Sampler
from .stacks import stacks_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .._transport.codec import Payload
    from .channel import Channel

# A write to the pool takes well under this, unless the pool is not reading.
WRITE_TIME = 0.01
_MAX_EARLY = 256 + 2 * wire.MAX_CONCURRENCY


class Control:
    def __init__(self, channel: Channel) -> None:
        self.tasks: dict[int, RunningTask] = {}
        # For each running automatic chunk, the function that stops it and counts its results.
        self._chunks: dict[int, Callable[[], int]] = {}
        self._channel = channel
        self.meter = Meter(channel)
        # Keeps the STATUS frames of a task in the order of the states that they report.
        self._lock = RLock()
        # The newest requests for tasks that are not running. A request can come before its task.
        self._early: dict[tuple[int, int], None] = {}
        self._sampler: Sampler | None = None
        start_helper_thread(self._serve)
        start_helper_thread(lambda: clock.watch(self.tasks))

    def begin(self, task_id: int) -> RunningTask:
        task = RunningTask(task_id, clock.now())
        with self._lock:
            self.tasks[task_id] = task
            if self._early:
                task.cancelled = (wire.CANCEL, task_id) in self._early
                if (wire.PROBE, task_id) in self._early:
                    task.since = None
        return task

    def pause(self, task: RunningTask) -> None:
        """Stop counting the task's time. Tell the pool now, as what follows may hold the GIL."""
        with self._lock:
            if task.since is not None:
                task.since = None
                self._channel.send(wire.STATUS, task.id, run_time=wire.OFF_CLOCK)

    def resume(self, task: RunningTask, elapsed: float = 0.0) -> None:
        with self._lock:
            self._channel.send(wire.STATUS, task.id, run_time=elapsed)
            task.since = clock.now() - elapsed

    def on_stop_chunk(self, task: RunningTask, stop: Callable[[], int] | None) -> None:
        with self._lock:  # So that no answer can follow the task's result.
            if stop is None:
                del self._chunks[task.id]
            else:
                self._chunks[task.id] = stop

    def send_off_clock(
        self, kind: int, task_id: int, body: bytes | Payload, cost: float = 0
    ) -> None:
        """Send from within a task. Waiting for the pool to read does not count as its run time."""
        send = self._channel.send
        self.wait_for_pool(lambda: send(kind, task_id, body, credit=cost), WRITE_TIME)

    def wait_for_pool(self, wait: Callable[[], object], counted: float) -> None:
        """Call `wait`. Only its first `counted` seconds are run time for this thread's tasks."""
        thread = get_ident()
        clock.waiting[thread] = limit = clock.now() + counted
        try:
            wait()
        finally:
            if (excess := clock.now() - limit) > 0:
                for task in list(self.tasks.values()):
                    if task.thread == thread and task.since is not None:
                        task.since += excess
            clock.waiting.pop(thread, None)

    def _serve(self) -> None:
        for kind, _, task_id, _, _, _, credit, _ in read_frames(self._channel.control):
            if kind == wire.TRIM:
                self._channel.trim(idle=not self.tasks)
            elif kind == wire.STOP_CHUNK:
                with self._lock:
                    if stop := self._chunks.get(task_id):
                        self._channel.send(wire.ITEM, task_id, credit=stop())
            elif kind == wire.STACKS:
                stacks = stacks_of(list(self.tasks.values()))
                self._channel.send(wire.STACKS, task_id, dumps(stacks, 5))
            elif kind == wire.REPORT_COST:
                if task := self.tasks.get(task_id):
                    self.meter.report(task)
            elif kind == wire.SAMPLE:
                self._set_sampling(bool(credit))
            else:
                self._answer(kind, task_id, credit)

    def _set_sampling(self, is_on: bool) -> None:
        if self._sampler is not None:
            self._sampler.stop()
        self._sampler = Sampler(self._channel, self.tasks) if is_on else None
        if self._sampler is not None:
            try:
                start_helper_thread(self._sampler.run)
            except RuntimeError:  # No thread can be had. This one must go on serving.
                self._set_sampling(False)

    def _answer(self, kind: int, task_id: int, credit: float) -> None:
        with self._lock:
            task = self.tasks.get(task_id)
            if task is None and kind != wire.CREDIT:
                self._early[kind, task_id] = None
                if len(self._early) > _MAX_EARLY:
                    del self._early[next(iter(self._early))]
            if kind == wire.PROBE:
                if stop := self._chunks.get(task_id):
                    stop()  # The time of a chunk that goes on to more items would mean nothing.
                elapsed = clock.run_time(task) if task else wire.OFF_CLOCK
                stack = stacks_of([task]).get(task_id, []) if task else []
                if task:
                    self.meter.report(task)
                self._channel.send(wire.STATUS, task_id, dumps(stack, 5), run_time=elapsed)
                return
        if task is not None:
            if kind == wire.CANCEL:
                task.cancelled = True
            task.credit += credit
            if wake := task.wake:
                wake()


def start_helper_thread(target: Callable[[], None]) -> None:
    """Start a thread and wait for it. One that has not begun hides the rest from a crash dump."""
    begun = allocate_lock()
    begun.acquire()

    def run() -> None:
        begun.release()
        target()

    start_new_thread(run, ())
    begun.acquire()
