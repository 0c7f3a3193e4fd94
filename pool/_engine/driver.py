"""One run of a pool, from start to close, on one event loop.

It passes callers' requests to the scheduler, owns the timers, and empties the outbox. Every input
to the scheduler is followed by `settle`, which only the engine calls.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextvars import Context
from time import monotonic
from typing import Any, cast

from .. import events
from .._loops import cancel_scopes
from .._loops.loop import Callback, Loop, Waiter, nothing, wait, wake
from .._platform.forks import disown_after_fork
from .._platform.spinning import SPIN_TIME, Spinner
from .._scheduling import errors
from .._scheduling.records import Outbox, Task
from .._scheduling.states import RUNNING
from .._transport import wire
from .._values.profile import Profile
from .._values.stats import PoolState
from .._values.timing import NEVER
from . import output
from .call import Call
from .core_base import CoreBase
from .workers import Workers


class Driver:
    def __init__(self, core: CoreBase, loop: Loop) -> None:
        self.loop = loop
        self.forked = False  # In a fork nothing may be done: the descriptors' numbers are reused.
        disown_after_fork(self)
        self.closing = self.ended = False
        self._holds: set[int] = set()  # Batches that a close lets finish.
        self._core = core
        self._config = core.config
        self._bus = core.bus
        self._outbox = Outbox(self._bus.wanted)
        self._workers = workers = Workers(core, loop, self._outbox, self.settle, self.notify)
        self.scheduler, self.connections = workers.scheduler, workers.connections
        self.transfers, self.packing, self.stacks = (
            workers.transfers,
            workers.packing,
            workers.stacks,
        )
        self.spawners = workers.spawners
        self.restart_line: list[object] = []  # A place for each caller of `restart`, oldest first.
        self._settling = self._turn_due = self._check_due = False
        self._spinner = Spinner()
        self._timer_at = NEVER
        self._cancel_timer: Callback = nothing
        self._cancel_check: Callback = nothing
        self._watchers: list[Waiter] = []
        self._failed_checks: set[tuple[object, type]] = set()

    # The pool's side

    def start(self) -> None:
        self.loop.on_end(self.abandon)
        if self._config.launcher.capabilities.shares_output:
            output.keep_in_order(id(self))
        self._outbox.emit(events.PoolStarted)
        # Published first, so that what its listeners set up is in place for the workers.
        self.settle()
        self.scheduler.fleet.start(monotonic())
        self.settle()

    @property
    def state(self) -> PoolState:
        fleet = self.scheduler.fleet
        if self.closing:
            return "closed" if self.ended else "closing"
        return "running" if fleet.never_ready.issubset(fleet.dead) else "starting"

    async def changed(self, at_most: float = NEVER) -> None:
        """Wait until a worker is ready or gone, or the run is closing or over."""
        waiter = self.loop.waiter()
        self._watchers.append(waiter)
        try:
            await wait(self.loop, waiter, at_most)
        finally:
            self._watchers.remove(waiter)

    async def profile(self, seconds: float) -> Profile:
        return await self._workers.profiler.record(seconds, self.changed, lambda: self.ended)

    async def destroy(self) -> None:
        """Waits even if cancelled, so that no process is left behind. Killing is quick."""
        self.close(at_once=True)
        cancel = None
        while not self.ended:
            with cancel_scopes.shield():
                try:
                    await self.changed()
                except asyncio.CancelledError as error:  # A shield does not stop `Task.cancel`.
                    cancel = error
        if cancel is not None:
            self._bus.cancel_listeners()
            raise cancel
        await self._bus.flush(self.loop, self._core.timing.listener_grace)

    async def wait_until_ready(self) -> None:
        fleet, rules = self.scheduler.fleet, self._config.rules
        fleet.revive(monotonic())
        self.settle()
        await self.checkpoint()  # Also loads anyio's backend, which would delay the first task.
        while True:
            if self.closing:
                raise errors.closed(rules.name, "was closed before it was ready")
            if fleet.cannot_start or not fleet.never_ready.isdisjoint(fleet.dead):
                raise errors.cannot_start(rules, fleet.last_failure)
            if not fleet.never_ready and (fleet.has_a_ready_worker or not fleet.target):
                return
            await self.changed()

    def resize(self, size: int, min_size: int) -> None:
        self.scheduler.resize(size, min_size, monotonic())
        self._workers.changed()
        self.settle()

    def notify(self) -> None:
        for waiter in self._watchers:
            wake(waiter)

    def submit(self, call: Call, burst: bool = False) -> None:
        """The one way for a prepared call to reach the scheduler.

        With `burst`, more calls are coming, and one write on the loop's next turn carries them all.
        """
        cancelled = False
        if not call.id:  # An `Executor` has no cancel scope, and identifies in its caller's thread.
            self._core.identify(call)
            # A batch checks its cancel scope once, and not for each chunk.
            cancelled = not call.in_batch and cancel_scopes.is_cancelled()
        self.scheduler.submit(call, monotonic(), cancelled)
        if not burst:
            self.settle()
        elif not self._turn_due:
            self._settle_next_turn()

    def is_worth_spinning_for(self, call: Call) -> bool:
        return self._is_alone_and_tiny(call) and self._spinner.is_due()

    def spin_for(self, call: Call) -> None:
        """Read the result as soon as it is written, in an empty context as a callback would."""
        if self._is_alone_and_tiny(call) and call.slot is not None:
            Context().run(self._spinner.spin, self.connections[call.slot].link.poll)

    def _is_alone_and_tiny(self, call: Call) -> bool:
        is_alone = len(self.scheduler.unfinished) == 1
        return is_alone and call.phase is RUNNING and call.expected_time < SPIN_TIME / 2

    async def checkpoint(self) -> None:
        """For a call that ended at once. A loop that retries refusals must not starve others."""
        await cancel_scopes.raise_if_cancelled()
        await self.loop.checkpoint()

    def cancel_calls(self, *calls: Call, error: BaseException | None = None) -> None:
        """Their callers have gone, or with `error`, have found that the tasks have failed."""
        # Newest first, so that none starts in a lane that cancelling an older one has freed.
        for call in sorted(calls, key=lambda call: -call.id):
            self.scheduler.cancel(call, monotonic(), error)
        self.settle()

    def withdraw(self, calls: Iterable[Task] | None = None) -> list[Task]:
        """Cancel those of the calls, by default all, that have not started, and return them.

        Their ends are delivered on the loop's next turn, so no callback runs in here.
        """
        self._settle_next_turn()
        newest_first = [*(self.scheduler.unfinished.values() if calls is None else calls)][::-1]
        return [call for call in newest_first if self.scheduler.withdraw(call, monotonic())]

    def load_in_thread(self, load: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self.transfers.copy(load, then)
        self.settle()

    def stream_was_read(self, call: Call, credit: float) -> None:
        """The reader is not stuck, and the worker may send `credit` more bytes."""
        self.scheduler.stream_was_read(call)
        if credit and call.slot is not None:
            self.connections[call.slot].control(wire.CREDIT, call.id, credit)

    def stop_chunk(self, call: Call) -> None:
        if call.slot is not None:
            self.connections[call.slot].control(wire.STOP_CHUNK, call.id)

    def hold_open(self, batch: int) -> None:
        """Make a close wait for `release`, since the batch has more calls to submit."""
        self._holds.add(batch)

    def release(self, batch: int) -> None:
        self._holds.discard(batch)
        self.settle()

    def hold_place(self, place: int, held: bool) -> None:
        """While a batch holds its place in the queue, tasks behind it do not start."""
        if self.scheduler.hold_place(place, held, monotonic()):
            self._settle_next_turn()

    def was_closed_inside(self, batch: int) -> bool:
        return batch in self.scheduler.closed_inside

    @property
    def workers_are_ending(self) -> bool:
        return self.scheduler.fleet.closed

    def close(self, *, at_once: bool, inside: Iterable[int] = ()) -> None:
        self.closing = True
        self.scheduler.note_closed_inside(inside)
        if at_once:
            self.scheduler.destroy(monotonic())
        self.scheduler.stop_waiting_for_items(monotonic())
        self.notify()
        self.settle()

    def disown(self) -> None:
        self.forked = True

    def abandon(self) -> None:
        """End everything now, without the event loop, which has ended or stopped."""
        self.closing = True
        self.scheduler.destroy(monotonic())
        for connection in list(self.connections.values()):
            connection.abandon()
        self.spawners.abandon()
        self.transfers.abandon()
        self.settle()
        self._bus.cancel_listeners()

    # After every input

    def settle(self, burst: bool = False) -> None:
        """Publish what happened, then write to workers: now, or after callers have had a turn.

        The wait lets one write carry the next tasks of all the callers that a `burst` woke.
        """
        if self._settling or self.ended or self.forked:
            return
        scheduler, outbox = self.scheduler, self._outbox
        while outbox.items or self.transfers.callbacks:
            self._publish()
            if self.transfers.callbacks:
                self.transfers.callbacks.popleft()()
        if self.closing:
            self._wind_down()
        if not self._turn_due:
            if burst or scheduler.queue.count:
                self._settle_next_turn()
            elif self._workers.unflushed:
                self._workers.flush()
        if outbox.wake_at < self._timer_at:
            self._cancel_timer()
            self._timer_at = outbox.wake_at
            self._cancel_timer = self.loop.call_later(
                outbox.wake_at - monotonic(), self._on_deadline
            )
        if not self._check_due:
            self._check_due = True
            self._cancel_check = self.loop.call_later(self._core.timing.check_interval, self._check)

    def _publish(self) -> None:
        items, bus, loop = self._outbox.items, self._bus, self.loop
        self._settling = True
        try:
            while items:
                item = items.popleft()
                if type(item) is tuple:
                    bus.publish(item[0], item[1], loop, cast("Call | None", item[2]))
                    continue
                call: Call = item  # type: ignore[assignment]
                try:
                    if "task:finished" in bus.wanted:
                        fields = {
                            "task": call.name,
                            "task_id": call.id,
                            "labels": call.labels,
                            "outcome": call.outcome,
                            "wait": call.wait,
                            "duration": call.duration,
                            "cpu": call.cpu,
                            "worker": call.worker,
                            "pid": call.pid,
                            "node": call.node,
                            "error": call.describe_error(),
                            "known": not call.by_name or self._is_known(call),
                        }
                        if call.memory is not None:
                            fields["memory"] = call.memory
                        if call.group_size:
                            fields["batch_size"] = call.group_size
                        bus.publish(events.TaskFinished, fields, loop, call)
                finally:
                    call.fn = call.args = call.packed = call.globals = call.needs = None
                    if call.slot is None:  # Or it is still running, and may yet log or crash.
                        call.caller_context = None
                    call.delivered = True
                    call.deliver()
            if hooks := self._core.hooks:
                self._core.call_hooks(hooks.flush)
        finally:
            self._settling = False

    def _is_known(self, call: Call) -> bool:
        return call.outcome == "ok" or call.name in self._core.totals.names

    def _settle_next_turn(self) -> None:
        if not (self._turn_due or self.forked):
            self._turn_due = True
            self.loop.call_soon(self._turn)

    def _turn(self) -> None:
        if self.ended or self.forked:
            return
        self.scheduler.balance(monotonic())
        self.settle()
        self._turn_due = False
        self._workers.flush()

    def _on_deadline(self) -> None:
        if self.forked:
            return
        self._timer_at = NEVER
        if not self._attempt(self._act_on_deadlines):
            self.scheduler.retry_tick(monotonic())
        self._attempt(self.settle)

    def _act_on_deadlines(self) -> None:
        self._workers.flush()
        now = monotonic()
        if now >= self._outbox.wake_at:
            # A late loop must not time out a task whose result is already here.
            self._workers.poll(now)
            self.scheduler.tick(now)

    def _check(self) -> None:
        if self.forked:
            return
        for check in self._workers.check, self.settle, self._workers.trim:
            self._attempt(check)
        if hooks := self._core.hooks:
            self._core.call_hooks(hooks.tick)
        if not self.ended:
            self._check_due = self.scheduler.needs_checks or self.transfers.trim_at < NEVER
            if self._check_due:
                self._cancel_check = self.loop.call_later(
                    self._core.timing.check_interval, self._check
                )

    def _attempt(self, check: Callback) -> bool:
        """Run a check. If it fails, say with no descriptor left, later checks must still run."""
        try:
            check()
        except Exception as error:
            if (kind := (check.__name__, type(error))) not in self._failed_checks:
                self._failed_checks.add(kind)
                message = "A periodic check of pool %r failed, and will be tried again"
                logging.getLogger("glasspool").exception(message, self._core.name)
            return False
        return True

    def _wind_down(self) -> None:
        if not self._holds:
            self.scheduler.wind_down(monotonic())
        finished = self.scheduler.fleet.gone and not self.transfers.threads
        if finished and self.spawners.close(then=self.settle):
            self.ended = self._turn_due = self._check_due = True
            self._timer_at = -NEVER
            self._cancel_timer()
            self._cancel_check()
            self.transfers.trim()
            self._outbox.emit(events.PoolClosed)
            self._publish()
            self.notify()
            self.loop.on_end(None)
            output.release(id(self))
