"""The pool's side of one worker: turns commands into frames, and frames into scheduler inputs."""

from __future__ import annotations

import functools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from time import monotonic
from typing import Any, Protocol, cast

from .._errors import PoolError, SerializationError
from .._launch.launcher import Files, Link
from .._loops.loop import Loop
from .._pickling.exceptions import Report
from .._pickling.stacks import format_stack
from .._scheduling.records import Slot, Task
from .._scheduling.scheduler import Scheduler
from .._transport import wire
from .._transport.codec import INLINE_LIMIT, LARGE, Payload, ReceivedPayload, dumps, loads
from .._transport.endpoint import Endpoint
from .._transport.segments import Segment
from .._transport.wire import MAX_CONCURRENCY, TICKET, frame
from .._values.death import Death
from .._values.timing import NEVER
from .call import Call, error_info
from .costs import Costs
from .exit_report import ExitReport
from .packing import Copies
from .transfers import Transfers

_ANSWERS = (wire.RESULT, wire.ERROR, wire.ITEM)
_log = logging.getLogger("glasspool")


class Owner(Protocol):
    """What a connection uses of `Workers`."""

    loop: Loop
    scheduler: Scheduler
    transfers: Transfers
    unflushed: dict[Connection, None]
    settle: Callable[..., None]

    def worker_ready(self, connection: Connection, names: list[str], pinned: set[Any]) -> None: ...
    def worker_exited(self, connection: Connection, death: Death) -> None: ...
    def worker_imported(self, connection: Connection, module: str, seconds: float) -> None: ...
    def record(self, call: Call | None, task_id: int, body: bytes) -> None: ...
    def stacks_received(self, request: int, slot: Slot, body: bytes) -> None: ...
    def samples_received(self, slot: Slot, sent_at: float, body: bytes) -> None: ...


class Connection:
    link: Link

    def __init__(self, owner: Owner, slot: Slot, copies: Copies) -> None:
        self.slot = slot
        self._copies = copies
        self.settings: object = None
        self.path: list[str] = []
        self.import_times: dict[str, float] = {}
        self._owner = owner
        self._scheduler = owner.scheduler
        self.costs = Costs(slot, owner.scheduler.rules.concurrency, lambda: self.link.usage())
        self._decoder = wire.Decoder()
        self._tickets: list[bytes] = []
        self._written: deque[bytes] = deque(maxlen=MAX_CONCURRENCY)  # The latest tickets.
        self._frames: list[bytes] = []
        self._copying: dict[int, bool] = {}  # Task id to whether it is still to be sent.
        self._start_error: str | None = None
        self._directory: object = ...  # Not told yet.
        self._exit_report = ExitReport()
        self._needs_trim = False  # Whether the worker may be keeping memory for reuse.
        self._broken = self._output_ended = self._gone = False
        self._heard = False  # Whether bytes have come since `output_has_stalled`.

    @functools.cached_property
    def endpoint(self) -> Endpoint:
        transfers = self._owner.transfers
        files = cast(Files, self.link.files)  # Without them, every payload is in its frame.
        return Endpoint(files, transfers.segments, transfers.array_buffers)

    # To the worker

    def control(self, kind: int, task_id: int = 0, credit: float = 0) -> None:
        self.link.control(frame(kind, task_id, credit=credit))

    def stop(self) -> None:
        self._frames.append(frame(wire.STOP))
        self._owner.unflushed[self] = None

    def kill(self) -> None:
        self.link.kill()

    def dump(self) -> None:
        self.link.dump()

    def dump_so_far(self) -> str | None:
        return self.link.dump_so_far()

    def cancel(self, task: Task) -> None:
        self.control(wire.CANCEL, task.id)

    def probe(self, task: Task) -> None:
        self.control(wire.PROBE, task.id)

    def ask_for_costs(self, started_before: float) -> None:
        if self.costs.needs_reports:
            for task in self.slot.tasks.values():
                if task.outcome is None and (task.started or NEVER) < started_before:
                    self.control(wire.REPORT_COST, task.id)

    def ping(self) -> None:
        # Its time to start is over, so the worker takes the ticket and skips the frame.
        self.send(Call(start_by=-NEVER, packed=b""))

    def is_stopped(self) -> bool:
        return self.link.is_stopped()

    def give_up(self) -> None:
        self._owner.loop.call_soon(self.abandon)

    def abandon(self) -> None:
        if not self._gone:
            self.link.abandon()
            self.exited(Death("signal", signal="SIGKILL"), b"")

    def _send_payload(self, call: Call, payload: Payload) -> None:
        self._note_payload()
        endpoint, transfers = self.endpoint, self._owner.transfers
        under_way = call.id in self._copying
        self._copying[call.id] = True
        if under_way:
            return
        then = functools.partial(self._stored, call, payload)
        if payload.size >= LARGE:
            transfers.store(functools.partial(endpoint.store, payload), then)
            return
        try:
            sent = endpoint.send(payload)
        except Exception as error:
            # Later, since the scheduler is in the middle of sending the task.
            transfers.callbacks.append(functools.partial(then, error))
        else:
            del self._copying[call.id]
            self.send(call, *sent)

    def send(self, call: Any, body: bytes | None = None, route: int = 0) -> None:
        """Queue the task for the next `flush`. A `body` says where its payload has been put."""
        if body is None and type(body := call.packed) is not bytes:
            self._send_payload(call, call.packed)
            return
        if call.needs is not None and (update := self._copies.update(call.needs)):
            self._frames.append(frame(wire.VARIABLES, 0, update))
        if call.directory != self._directory:
            self._directory = call.directory
            self._frames.append(frame(wire.DIRECTORY, 0, call.directory or b""))
        self._tickets.append(TICKET.pack(call.id, call.start_by))
        self._frames.append(frame(call.kind, call.id, body, route))
        self._owner.unflushed[self] = None

    def _stored(self, call: Call, payload: Payload, stored: Segment | BaseException | None) -> None:
        if not self._copying.pop(call.id):
            if stored is not None and not isinstance(stored, BaseException):
                stored.length = 0
            return
        try:
            if isinstance(stored, BaseException):
                raise stored
            sent = self.endpoint.send(payload, stored)
        except Exception as error:
            failure = SerializationError.about("argument", "put in shared memory", error)
            self._scheduler.answered(self.slot, call, "error", failure, 0.0, 0.0, monotonic())
        else:
            self._note_payload()
            self.send(call, *sent)

    def _note_payload(self) -> None:
        self._needs_trim = True
        self._owner.transfers.note_use()

    @property
    def shared_bytes(self) -> int:
        # Another thread may ask before there is a link, and so an endpoint.
        return self.endpoint.shared_bytes if self._needs_trim else 0

    def trim(self) -> bool:
        """Give back memory that is kept for reuse. False if some may be in use, and so stays."""
        if self._needs_trim:
            if not self.slot.tasks:
                self.endpoint.retire_mailboxes()
            self.endpoint.peer_segment_size = 0
            self._needs_trim = bool(self.slot.tasks or self.endpoint.shared_bytes)
            self.control(wire.TRIM)
        return not self._needs_trim

    def flush(self, settings: object, path: list[str]) -> None:
        frames = self._frames
        if settings is not self.settings:
            self.settings = settings
            frames.insert(0, frame(wire.SETTINGS, 0, dumps(settings, 5)))
        if path is not self.path:
            self.path = path
            frames.insert(0, frame(wire.SYS_PATH, 0, dumps(path, 5)))
        self.link.send(b"".join(self._tickets), b"".join(frames))
        self._written.extend(self._tickets)
        self._tickets.clear()
        frames.clear()

    def unclaimed(self) -> list[int]:
        unread = self.link.tickets
        latest = islice(reversed(self._written), unread.count() if unread else 0)
        return [TICKET.unpack(ticket)[0] for ticket in latest]

    def recall(self) -> list[int]:
        """Frames may still go out, but with no ticket the worker skips them."""
        unread = self.link.tickets
        tickets = (unread.recall() if unread else b"") + b"".join(self._tickets)
        self._tickets.clear()
        recalled = [task_id for task_id, _ in TICKET.iter_unpack(tickets)]
        for task_id, wanted in self._copying.items():
            if wanted:
                self._copying[task_id] = False
                recalled.append(task_id)
        return recalled

    # From the worker

    def spawned(self, pid: int, node: str | None = None) -> None:
        self._scheduler.fleet.spawned(self.slot, pid, node)

    def received(self, data: bytes) -> None:
        if self._broken:
            return
        slot, answered, costs, now = self.slot, self._scheduler.answered, self.costs, monotonic()
        tasks = cast("dict[int, Call]", slot.tasks)
        frames = self._decoder.feed(data)
        self._heard = True
        for fields in frames:
            if self._broken:
                break
            kind, route, task_id, ended, duration, cpu, cpu_clock, body = fields
            call = tasks.get(task_id)
            if call is not None and (kind == wire.RESULT or kind == wire.ERROR):
                costs.clock, costs.answered_at, call.cost_known_at = cpu_clock, now, NEVER
                if call.outcome is None:
                    call.cpu = cpu if cpu >= 0 else None
            try:
                if kind != wire.RESULT or route or call is None or len(body) >= INLINE_LIMIT:
                    self._handle(fields, now)
                    continue
                call.result_size = len(body)
                try:
                    value = loads(body) if call.outcome is None else None
                except KeyboardInterrupt:
                    raise
                except BaseException as error:
                    failure = SerializationError.about("result", "unpickled", error)
                    answered(slot, call, "error", failure, ended, duration, now)
                else:
                    answered(slot, call, "ok", value, ended, duration, now)
            except wire.WireError as error:
                self._garbled(str(error))
            except Exception as error:
                self._failed_to_handle(fields, call, error)
        if self._decoder.garbled and not self._broken:
            self._garbled("not a frame")
        self._owner.settle(burst=len(frames) > 1)

    def _failed_to_handle(self, fields: wire.Frame, call: Call | None, error: Exception) -> None:
        """The frame was sound, so the fault is the pool's, and later frames can still be read."""
        kind, _, _, ended, duration, _, _, _ = fields
        slot, scheduler, now = self.slot, self._scheduler, monotonic()
        detail = f"the pool failed to handle a message from worker {slot.index}: {error!r}"
        _log.error("%s", detail[0].upper() + detail[1:], exc_info=error)
        if kind not in _ANSWERS and kind != wire.READY:
            return  # It only reported on a task, which goes on.
        if call is not None and not self._broken:
            failure = PoolError(f"Task {call.name!r} has no result, because {detail}")
            failure.__cause__ = error
            try:
                if kind == wire.ITEM:
                    scheduler.cancel(call, now, failure)
                    return
                if call.id in slot.tasks:
                    scheduler.answered(slot, call, "error", failure, ended, duration, now)
                    return
            except Exception:
                _log.exception("The pool could not end the task either")
            scheduler.finish(call, "error", failure, now)
        # The pool no longer knows what this worker is doing.
        scheduler.kill_faulty(slot, Death("killed", signal="SIGKILL", detail=detail), now)

    def output_ended(self) -> None:
        self._output_ended = True

    def output_has_stalled(self) -> bool:
        """Whether the worker's output has ended, or has stood in mid-frame since the last call."""
        heard, self._heard = self._heard, False
        return not self._broken and (self._output_ended or (self._decoder.mid_frame and not heard))

    def _garbled(self, how: str) -> None:
        self._broken = True
        detail = f"it sent garbled data ({how}); did a task write to the pool's pipe?"
        fault = Death("killed", signal="SIGKILL", detail=detail)
        self._scheduler.kill_faulty(self.slot, fault, monotonic())

    def _handle(self, fields: wire.Frame, now: float) -> None:
        kind, route, task_id, ended, duration, cpu, credit, body = fields
        slot, owner = self.slot, self._owner
        tasks = cast("dict[int, Call]", slot.tasks)
        if kind == wire.ITEM:
            tasks[task_id].add_item(self._receive(body, route), credit)
        elif kind == wire.RESULT:
            call, result = tasks[task_id], self._receive(body, route)
            call.result_size = result.size
            here = call.outcome is None and not result.is_slow_to_load
            outcome, value = result.load_result() if here else (None, None)
            self._scheduler.answered(slot, call, outcome, value, ended, duration, now)
            if call.outcome is None:
                owner.transfers.copy(result.load_result, functools.partial(self._loaded, call))
            else:
                result.discard()
        elif kind == wire.ERROR:
            call, error = tasks[task_id], None
            if call.outcome is None:
                report: Report = loads(body)
                error = report.rebuild()
                if duration <= call.timeout:
                    call.error = error_info(report)
            self._scheduler.answered(slot, call, "error", error, ended, duration, now)
        elif kind == wire.STATUS:
            if task := tasks.get(task_id):
                stack = format_stack(loads(body)) if body else None
                self._scheduler.status(slot, task, duration, stack or None, now)
        elif kind == wire.COST:
            self.costs.reported(tasks.get(task_id), cpu, credit, body, now)
        elif kind == wire.PROGRESS:
            if task := tasks.get(task_id):
                self._scheduler.progress(slot, task, *loads(body))
        elif kind == wire.RECORD:
            owner.record(tasks.get(task_id), task_id, body)
        elif kind == wire.STACKS:
            owner.stacks_received(task_id, slot, body)
        elif kind == wire.SAMPLES:
            owner.samples_received(slot, ended, body)
        elif kind == wire.READY:
            owner.worker_ready(self, *loads(body))
        elif kind == wire.IMPORTED:
            owner.worker_imported(self, body.decode(errors="replace"), duration)
        elif kind == wire.EXITING:
            self._exit_report.update(body)
        elif kind == wire.START_FAILED:
            self._start_error = body.decode().strip()
        else:
            raise wire.WireError(f"unknown kind {kind}")

    def _receive(self, body: bytes, route: int) -> ReceivedPayload:
        if route and self.link.files is None:
            raise wire.WireError("a payload in shared memory")
        try:
            payload = self.endpoint.receive(body, route)
        except Exception:
            self._broken = True  # Its files may be unread, and be taken for the next payload's.
            raise
        if route:
            self._note_payload()
        return payload

    def _loaded(self, call: Call, loaded: Any) -> None:
        if isinstance(loaded, BaseException):
            loaded = "error", loaded
        self._scheduler.finish(call, loaded[0], loaded[1], monotonic())

    def dumped(self, stack: str | None) -> None:
        self._scheduler.dumped(self.slot, stack, monotonic())
        self._owner.settle()

    def displaced(self) -> None:
        self._scheduler.fleet.retire(self.slot, monotonic())
        self._owner.settle()

    def exited(self, death: Death, unread_tickets: bytes) -> None:
        self._tickets.insert(0, unread_tickets)  # For `recall` to find.
        if self._gone:
            return
        self._gone = True
        unclaimed = {task_id for task_id, _ in TICKET.iter_unpack(b"".join(self._tickets))}
        self.costs.worker_exited(unclaimed | self._copying.keys(), monotonic())
        self._exit_report.log(self._scheduler.rules.name, self.slot.pid, death)
        self.endpoint.drop_mailboxes()
        if self._start_error:
            lines = self._start_error.splitlines()
            summary = next((line for line in reversed(lines) if line[:1].isalpha()), lines[-1])
            death = replace(death, stack=self._start_error, detail=summary.rstrip("."))
        self._owner.worker_exited(self, death)
