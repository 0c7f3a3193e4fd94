"""The pool's side of a template process. `_worker/template.py` lists the messages."""

from __future__ import annotations

import copy
import itertools
import os
import signal
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from ..._loops.loop import Callback, Loop, nothing
from ..._platform import processes, system
from ..._platform.forks import descriptor_lock, disown_after_fork
from ..._transport import fd_passing, wire
from ..._transport.codec import loads
from ..._values.death import Death, from_exit_code
from ..._worker.process import DUMP_SIGNAL
from ..._worker.template import encode
from .dumps import DumpFile
from .inherited import PinnedSpec
from .pipes import TemplatePipes, WorkerPipes
from .process import TemplateProcess
from .writer import Writer

# Descriptors on their way to the template count against a quota that a user's processes share.
_MAX_SPAWNING = 4
_CLOSE_GRACE = 2.0
_KILLED = Death("signal", signal="SIGKILL")

_next_number = itertools.count().__next__


class Worker(Protocol):
    """What a template needs of a worker's link."""

    pipes: WorkerPipes
    template: Template | None
    first_template: Template | None
    number: int
    pid: int
    stopped: bool
    final_usage: processes.Usage | None
    fatal_size: int

    @property
    def is_wanted(self) -> bool: ...
    def spawned(self) -> None: ...
    def end(self, death: Death) -> None: ...
    def end_soon(self, death: Death) -> None: ...


class Template:
    def __init__(
        self,
        spec: PinnedSpec,
        loop: Loop,
        import_path: Callable[[], list[str]],
        runtime_modules: list[str],
        on_end: Callable[[Template, list[Worker]], None],
    ) -> None:
        """`on_end` gets the workers that another template should start."""
        self.takes_workers = True
        self.inherited_memory = 0
        self._loop = loop
        self._import_path = import_path
        self._runtime_modules, self._modules_sent = runtime_modules, 0
        self._on_end = on_end
        self._waiting: deque[Worker] = deque()
        self._spawning: dict[int, Worker] = {}
        self._running: dict[int, Worker] = {}
        self._decoder = wire.Decoder()
        self._inbox: deque[tuple[Any, ...]] = deque()
        self._is_ready = self._has_spawned = self._has_dumped = self._reading = self._over = False
        self._preloading: str | None = None
        self._failure: Death | None = None
        self._cancel_kill: Callback = nothing
        self._writer = Writer(loop)
        self._pipes = pipes = TemplatePipes()
        disown_after_fork(self)
        try:
            with descriptor_lock:
                pipes.open()
                self._process = TemplateProcess(
                    spec,
                    pipes.theirs,
                    on_spawn=pipes.close_theirs,
                    on_exit=lambda: loop.call_from_thread(self._process_ended),
                )
        except BaseException:
            pipes.close()
            raise
        self._reading = True
        loop.watch(pipes.messages[0], self._poll)
        self._writer.open(*pipes.messages)
        # On macOS, system libraries make a fork unsafe, so there it takes `preload` to get one.
        forks = system.LINUX or spec.preload is not None
        self._writer.write(encode("start", import_path(), forks, spec.memory_limit, spec.preload))

    # From links and the spawner

    def can_spawn(self) -> bool:
        self.catch_up()  # Its socket may have closed.
        return self._is_ready and self.takes_workers and not self._over

    def add(self, worker: Worker) -> None:
        worker.template, worker.number = self, _next_number()
        worker.first_template = worker.first_template or self
        self._waiting.append(worker)
        self._spawn_next()

    def _spawn_next(self) -> None:
        while self._is_ready and self._reading and self._waiting:
            if len(self._spawning) >= _MAX_SPAWNING:
                return
            worker = self._waiting.popleft()
            try:
                with descriptor_lock:
                    worker.pipes.open()
                    count = worker.pipes.send_theirs(self._pipes.files)
            except OSError as error:
                if not fd_passing.means_closed(error):
                    self._refuse(worker, error)
                    continue
                count = 0  # The template has died, and `_process_ended` moves the worker on.
            self._spawning[worker.number] = worker
            modules = self._runtime_modules[self._modules_sent :]
            self._modules_sent += len(modules)
            self.send("spawn", worker.number, count, self._import_path(), modules)

    def _refuse(self, worker: Worker, error: object) -> None:
        worker.pipes.close()
        worker.end_soon(Death("start-failed", detail=f"it could not be launched: {error}"))

    def send(self, *message: Any) -> None:
        self._writer.write(encode(*message))
        self.resume()

    def resume(self) -> None:
        """A template that someone has stopped would neither kill a worker nor report its death."""
        self._process.signal(signal.SIGCONT)

    def kill(self, worker: Worker) -> None:
        if worker not in self._waiting:
            self.send("send_signal", worker.number, int(signal.SIGKILL))
            return
        self._waiting.remove(worker)
        worker.end_soon(_KILLED)
        # It has had the whole of this worker's time to start, so an import may be stuck.
        if not self._is_ready and worker.first_template is self:
            self.takes_workers = False
            self._process.kill()

    def request_dump(self, worker: Worker) -> DumpFile:
        """Returns the file that will get the stack. A worker that waits gets the template's."""
        if worker not in self._waiting:
            self.send("send_signal", worker.number, int(DUMP_SIGNAL))
            return worker.pipes.dump
        if self._preloading is not None and not (self._is_ready or self._has_dumped):
            self._has_dumped = True
            self._process.signal(DUMP_SIGNAL)
        return copy.copy(self._pipes.dump)  # Each worker that waits reads all of it.

    def close(self) -> None:
        """The template ends when it sees its socket close."""
        if self._pipes.is_open:
            self.takes_workers = False
            self._close_socket()
            self.resume()
            grace = _CLOSE_GRACE if self._is_ready else 0
            self._cancel_kill = self._loop.call_later(grace, self._process.kill)

    def abandon(self) -> None:
        if not self._over:
            self._over = True
            self._cancel_kill()
            self._close_socket()
            self.resume()
            if not (self._is_ready and self._process.join(_CLOSE_GRACE)):
                self._process.kill()
                self._process.join(_CLOSE_GRACE)
                processes.end_sessions({worker.pid for worker in self._running.values()})

    def disown(self) -> None:
        """A fork that kept the socket open would keep workers alive after the parent's death."""
        self._over, self._reading = True, False
        self._writer.disown()
        if hasattr(self, "_process"):
            self._process.disown()
        self._pipes.close()

    def _close_socket(self) -> None:
        self._stop_reading()
        self._writer.stop()
        self._pipes.close_sockets()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.unwatch(self._pipes.messages[0])

    # From the template

    def catch_up(self) -> None:
        """Bring links' `stopped` and `fatal_size` up to date, without calling any listener."""
        self._read()
        if self._inbox:
            self._loop.call_soon(self._poll)

    def _read(self) -> None:
        while self._reading:
            try:
                data = os.read(self._pipes.messages[0], 65536)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            if not data:
                self.takes_workers &= not self._is_ready
                self._stop_reading()
            for *_, body in self._decoder.feed(data):
                name, *arguments = message = loads(body)
                if name not in ("stopped", "too_large"):
                    self._inbox.append(message)
                elif worker := self._running.get(arguments[0]) or self._spawning.get(arguments[0]):
                    setattr(worker, "stopped" if name == "stopped" else "fatal_size", arguments[1])

    def _poll(self) -> None:
        self._read()
        while self._inbox and not self._over:
            name, *arguments = self._inbox.popleft()
            getattr(self, f"_{name}_received")(*arguments)

    def _preloading_received(self, module: str) -> None:
        self._preloading = module

    def _cannot_preload_received(self, detail: str, stack: str | None, final: bool) -> None:
        self._failure = Death("start-failed", detail=detail, stack=stack, final=final)

    def _ready_received(self, inherited_memory: int) -> None:
        self._is_ready, self.inherited_memory = True, inherited_memory
        self._spawn_next()

    def _spawned_received(self, number: int, pid: int) -> None:
        worker = self._running[number] = self._spawning.pop(number)
        worker.pid, self._has_spawned = pid, True
        worker.spawned()
        self._spawn_next()

    def _cannot_spawn_received(self, number: int, error: str) -> None:
        self._refuse(self._spawning.pop(number), error)
        self._spawn_next()

    def _exited_received(self, number: int, code: int, usage: processes.Usage | None) -> None:
        worker = self._running.pop(number)
        worker.final_usage = usage
        worker.end(from_exit_code(code))

    def _process_ended(self) -> None:
        if self._over:
            return
        was_killed = not self.takes_workers and not self._is_ready
        self.takes_workers = False
        self._poll()
        self._over = True
        self._cancel_kill()
        self._close_socket()
        death = self._failure or self._explain(self._process.death)
        self._pipes.close()
        self._process.join(_CLOSE_GRACE)
        processes.end_sessions({worker.pid for worker in self._running.values()})
        unstarted = [*self._spawning.values(), *self._waiting]
        self._waiting.clear()
        for worker in unstarted:
            worker.pipes.close()
        # If it has never started a worker, the next template would probably fail too.
        moving = [w for w in unstarted if w.is_wanted and (was_killed or self._has_spawned)]
        self._on_end(self, moving)
        for worker in unstarted:
            if worker not in moving:
                worker.end(death)
        for worker in self._running.values():
            detail = f"the pool's template process {_how(death)}"
            worker.end(replace(_KILLED, detail=detail, blameless=True))

    def _explain(self, death: Death) -> Death:
        if self._preloading is not None and not self._is_ready:
            death = replace(death, detail=f"it {_how(death)} while preloading {self._preloading!r}")
        return replace(death, stack=self._pipes.dump.read(), blameless=death.signal == "SIGKILL")


def _how(death: Death) -> str:
    return f"got {death.signal}" if death.signal else f"exited with code {death.exit_code}"
