"""Measures the CPU time and memory of tasks, in a worker that runs several at once.

A task that has had the worker to itself is charged the whole process's CPU time. Any other is
charged its own thread's, and its steps on the event loop. If threads that tasks started have worked
meanwhile, nobody can say for which task, so its CPU time is unknown.
"""

from __future__ import annotations

from _thread import allocate_lock, get_ident, get_native_id
from collections.abc import Callable
from time import clock_gettime, monotonic, process_time, thread_time
from typing import TYPE_CHECKING, Any

from .._in_worker import RunningTask, context_task
from .._platform import processes, system
from .._transport import wire
from .memory import Rationed, memory
from .meter import MAY_ALLOCATE, READ_EVERY, TINY, Meter

if TYPE_CHECKING:
    from .channel import Channel

# The runtime's helper threads use less than these seconds, plus this share of the process's time.
_HELPER_TIME, _HELPER_SHARE = 0.01, 0.1
_HAS_THREAD_CLOCKS = system.LINUX  # That another thread can read.


class _ThreadClock:
    """Times the pieces of work of the thread that makes it, one after another."""

    def __init__(self) -> None:
        self.id = get_native_id()
        self._reading = thread_time()
        self._unread = 0.0  # Charged to tiny pieces since the last reading.

    def start(self) -> None:
        if self._unread > READ_EVERY:
            self._reading, self._unread = thread_time(), 0.0

    def stop(self, elapsed: float) -> float:
        if elapsed < TINY:
            self._unread += elapsed
            return elapsed
        before = self._reading + self._unread
        self._reading, self._unread = thread_time(), 0.0
        return max(self._reading - before, 0.0)

    def total(self) -> float:
        """From any thread."""
        return clock_gettime(processes.clock_of_thread(self.id))

    def so_far(self) -> float:
        return max(self.total() - self._reading - self._unread, 0.0)


class _Account:
    """What one running task has been charged."""

    loop_cpu = 0.0
    is_known = True
    peak: int | None = None  # From before the mark was last reset.

    def __init__(self, thread: _ThreadClock, began: float, clock: float, is_alone: bool) -> None:
        self.thread, self.began, self.clock, self.is_alone = thread, began, clock, is_alone


class LaneMeter(Meter):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._accounts: dict[RunningTask | None, _Account] = {}
        self._newest: _Account | None = None
        self._starting = allocate_lock()
        self._threads = {get_ident(): _ThreadClock()}
        # The step that the loop is running: whose it is, the loop's thread, and when it began.
        self._step: tuple[_Account | None, _ThreadClock, float] | None = None
        self._stepping = allocate_lock()
        self._totals = 0.0, 0.0  # CPU time of the process, and of tasks' own threads.
        self._looking = Rationed()

    def open(self) -> None:
        super().open()
        self._look_for_other_threads()

    def _this_thread(self) -> _ThreadClock:
        if (thread := self._threads.get(ident := get_ident())) is None:
            thread = self._threads[ident] = _ThreadClock()
        return thread

    def start(self, task: RunningTask) -> None:
        thread = self._this_thread()
        if (now := monotonic()) > self._read_due:
            before, self.clock = self.clock, process_time()
            self._read_due = now + READ_EVERY
            was_busy = self.clock - before > MAY_ALLOCATE
            if was_busy and not self._accounts:
                self._channel.write(self._frame(0, None, None, self.clock))
            if was_busy or memory.is_stale:
                self._reset_peak()
        thread.start()
        with self._starting:
            if self._newest is not None:
                self._newest.is_alone = False
            account = _Account(thread, now, self.clock, not self._accounts)
            self._accounts[task] = self._newest = account

    def _reset_peak(self) -> None:
        with self._reporting:
            if accounts := list(self._accounts.values()):
                if not (memory.is_stale or memory.has_risen()):
                    return
                peak = memory.peak()
                for account in accounts:
                    account.peak = _higher(account.peak, peak)
            memory.reset()

    def stop(self, task: RunningTask, now: float) -> tuple[float, bytes]:
        if (account := self._accounts.get(task)) is None:
            return wire.UNKNOWN, b""
        elapsed = now - account.began
        own = account.thread.stop(elapsed) + self._loop_cpu(account)
        if elapsed >= TINY:
            self.clock = process_time()
            memory.is_stale |= own > MAY_ALLOCATE
        if elapsed < wire.MEASURABLE:
            del self._accounts[task]
            return own, b""
        with self._reporting:
            cpu, peak = self._measure(account, own)
            del self._accounts[task]
        memory.is_stale, self._read_due = True, 0.0
        return wire.UNKNOWN if cpu is None else cpu, self._frame(task.id, cpu, peak, self.clock)

    def report(self, task: RunningTask) -> None:
        with self._reporting:
            account = self._accounts.get(task)
            if account is None or monotonic() - account.began < wire.MEASURABLE:
                return
            own = account.thread.so_far() + self._loop_cpu(account) if _HAS_THREAD_CLOCKS else None
            # The pool can go on counting from here, if the task runs in its lane's thread.
            in_lane = _HAS_THREAD_CLOCKS and task.coroutine is None and not account.loop_cpu
            thread = (account.thread.id, account.thread.total()) if in_lane else (0, 0.0)
            clock, (cpu, peak) = process_time(), self._measure(account, own)
            self._channel.write(self._frame(task.id, cpu, peak, clock, thread))

    def _loop_cpu(self, account: _Account) -> float:
        """A task can be answered while its last step is still returning."""
        with self._stepping:
            if self._step is None or self._step[0] is not account:
                return account.loop_cpu
            _, thread, began = self._step
            if (elapsed := monotonic() - began) < TINY or not _HAS_THREAD_CLOCKS:
                return account.loop_cpu + elapsed
            return account.loop_cpu + thread.so_far()

    def _measure(self, account: _Account, own: float | None) -> tuple[float | None, int | None]:
        self._look_for_other_threads()
        if account.is_alone:
            own = process_time() - account.clock
        elif not account.is_known:
            own = None
        return own, _higher(account.peak, memory.peak())

    def _look_for_other_threads(self) -> None:
        if not (_HAS_THREAD_CLOCKS and self._looking.is_due()):
            return
        whole = process_time()
        others = whole - sum(thread.total() for thread in list(self._threads.values()))
        (whole_before, others_before), self._totals = self._totals, (whole, others)
        if others - others_before > _HELPER_TIME + _HELPER_SHARE * (whole - whole_before):
            for account in list(self._accounts.values()):
                account.is_known = False
        self._looking.done()

    def watch_loop(self, loop: Any) -> None:
        """Time each step of an asyncio task, also of those that a task starts."""
        call_soon = loop.call_soon

        def call_soon_timed(
            callback: Callable[..., object], *args: Any, context: Any = None
        ) -> Any:
            return call_soon(self._run_step, callback, *args, context=context)

        loop.call_soon = call_soon_timed

    def _run_step(self, callback: Callable[..., object], *args: Any) -> None:
        account, thread = self._accounts.get(context_task.get()), self._this_thread()
        thread.start()
        self._step = account, thread, (began := monotonic())
        try:
            callback(*args)
        finally:
            with self._stepping:
                self._step, used = None, thread.stop(monotonic() - began)
                if account is not None:
                    account.loop_cpu += used


def _higher(one: int | None, other: int | None) -> int | None:
    return one if other is None else max(one or 0, other)
