"""The connections to one run's workers: starts them, packs tasks for them, and checks on them."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from .. import events
from .._errors import TaskCancelled
from .._loops.loop import Callback, Loop
from .._scheduling.fleet import Fleet
from .._scheduling.records import SMALL, Outbox, Size, Slot
from .._scheduling.scheduler import Scheduler
from .._transport import wire
from .._transport.codec import LARGE, dumps, loads, size_of
from .._values.death import Death, over_memory_limit
from .._values.timing import NEVER
from .call import Call
from .connection import Connection
from .core_base import CoreBase
from .inspect import StackRequests
from .packing import Caller, Packing
from .preload_advice import advise_preload
from .profiling import Profiler
from .spawners import Spawners
from .transfers import Transfers

_BULKY = 512 << 10  # Below this, all the tasks that a worker is handed ahead fit its mailbox.


class Workers:
    def __init__(
        self,
        core: CoreBase,
        loop: Loop,
        outbox: Outbox,
        settle: Callable[..., None],
        notify: Callback,
    ) -> None:
        self._core, self.loop, self.settle, self._notify = core, loop, settle, notify
        self._config = config = core.config
        self.connections: dict[Slot, Connection] = {}
        self.unflushed: dict[Connection, None] = {}
        self._has_advised = False
        self.stacks = StackRequests(loop, core.timing)
        self.profiler = Profiler(notify, core.timing)
        fleet = Fleet(config.rules, core.timing, outbox, core.totals, self._launch)
        self.scheduler = Scheduler(fleet, self._pack)
        self.transfers = Transfers(config.rules.size, loop, self.settle, core.timing)
        caller = core.caller or Caller()
        self.packing = Packing(config, caller)
        self.spawners = Spawners(config, self.packing.plan_start(config, caller.globals), loop)

    def _launch(self, slot: Slot) -> Connection:
        config, hooks = self._config, self._core.hooks
        settings = hooks and hooks.settings()
        for module, values in (settings or {}).items():
            if values and module.startswith("glasspool."):  # A program's own hooks need `preload`.
                self.spawners.expect_import("glasspool._worker.hooks")
                self.spawners.expect_import(module)
        spawner, plan = self.spawners.for_new_worker(slot, self._core.size)
        to_load, copies = plan.new_worker()
        connection = self.connections[slot] = Connection(self, slot, copies)
        connection.link = spawner.launch(connection)
        can = config.launcher.capabilities
        start = {
            "to_load": to_load,
            "slot": (slot.index, config.rules.name),
            "parent_main": getattr(sys.modules.get("__main__"), "__name__", "__main__"),
            "concurrency": config.rules.concurrency,
            "memory_is_limited": config.spec.memory_limit is not None,
            "argv": [str(arg) for arg in sys.argv] if can.shares_files else [""],
            "follows_caller": can.shares_files,
            "passes_descriptors": can.passes_descriptors,
            # As in multiprocessing's own children, so that a manager's proxies work.
            "authkey": can.shares_authkey and bytes(multiprocessing.current_process().authkey),
            "settings": settings,
        }
        connection.link.send(b"", wire.frame(wire.CONFIG, 0, dumps(start, 5)))
        return connection

    def _pack(self, call: Call) -> Size | tuple[events.Outcome, BaseException]:
        if call.packed is None:
            if not call.may_start():
                return "cancelled", TaskCancelled()
            if error := self.packing.pack(call):
                return "error", error
        packed: Any = call.packed
        if type(packed) is bytes and len(packed) < LARGE:
            return SMALL
        if (size := size_of(packed)) >= LARGE:
            return Size.LARGE
        return Size.BULKY if size >= _BULKY or packed.files else Size.MEDIUM

    def flush(self) -> None:
        path = self.spawners.import_path()
        hooks = self._core.hooks
        settings = hooks and hooks.settings()
        unflushed = self.unflushed
        while unflushed:
            unflushed.popitem()[0].flush(settings, path)

    def poll(self, now: float) -> None:
        for connection in list(self.connections.values()):
            if connection.slot.tasks or connection.slot.deadline <= now:
                connection.link.poll()

    def check(self) -> None:
        self.flush()
        for slot, connection in list(self.connections.items()):
            if slot in self.scheduler.fleet.free and not slot.tasks:
                connection.link.rest()
            connection.ask_for_costs(monotonic() - self._core.timing.check_interval / 2)
            for task in slot.tasks.values():
                if task.timeout < NEVER and task.is_paused():
                    # Shows that it is the reader, and not the pool, that keeps the stream waiting.
                    connection.control(wire.CREDIT, task.id)
        restart = self.scheduler.restarts.current
        self.scheduler.check(monotonic())
        if restart is not self.scheduler.restarts.current:
            self.changed()

    def changed(self) -> None:
        """Call after anything that may have ended a worker or a restart."""
        fleet, restart = self.scheduler.fleet, self.scheduler.restarts.current
        generations = fleet.generation, restart.generation if restart else None
        self.spawners.close_unused(generations, len(fleet.own))
        self._notify()

    def trim(self) -> None:
        if monotonic() >= self.transfers.trim_at:
            self.transfers.trim()
            for connection in self.connections.values():
                if not connection.trim():
                    self.transfers.note_use()

    # From connections

    def worker_ready(self, connection: Connection, names: list[str], pinned: set[Any]) -> None:
        self._core.totals.names.update(names)
        self.packing.worker_ready(pinned)
        self.profiler.worker_ready(connection)
        # Sent again, since importing the module may have undone them.
        connection.settings = None
        limit = self._config.spec.memory_limit
        if limit is not None and (used := connection.link.memory()) > limit:
            self.scheduler.kill_faulty(connection.slot, over_memory_limit(used, limit), monotonic())
        self.scheduler.ready(connection.slot, monotonic())
        self.changed()

    def worker_imported(self, connection: Connection, module: str, seconds: float) -> None:
        if module.startswith("glasspool.") or module == "asyncio":
            self.spawners.expect_import(module)
        elif connection.slot.replaces not in (None, "restart") and not self._has_advised:
            connection.import_times[module] = seconds
            self._has_advised = advise_preload(self._config, connection.import_times)

    def worker_exited(self, connection: Connection, death: Death) -> None:
        slot = connection.slot
        self.stacks.exited(slot)
        self.profiler.worker_exited(slot)
        self.spawners.worker_exited(slot)
        self.scheduler.exited(slot, death, monotonic())
        if self.connections.get(slot) is connection:
            del self.connections[slot]
        self.unflushed.pop(connection, None)
        self.changed()
        self.settle()

    def record(self, call: Call | None, task_id: int, body: bytes) -> None:
        if hooks := self._core.hooks:
            self._core.call_hooks(lambda: hooks.received(call, task_id, loads(body)))

    def stacks_received(self, request: int, slot: Slot, body: bytes) -> None:
        self.stacks.answered(request, slot, loads(body))

    def samples_received(self, slot: Slot, sent_at: float, body: bytes) -> None:
        self.profiler.received(slot, sent_at, body)
