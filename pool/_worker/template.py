"""The template: one process for each pool, which starts its workers and watches them.

It holds the worker's runtime and the preloaded modules, and each worker is a fork of it. Where a
fork is not wanted, the fork runs a new interpreter. When the pool closes its socket, or dies, the
template kills every worker and ends.

| From the pool | To the pool |
|---|---|
| `start` | `preloading`, and then `ready` or `cannot_preload` |
| `spawn` | `spawned` or `cannot_spawn` |
| `send_signal`, `set_busy` | `stopped`, `too_large`, `exited` |
"""

from __future__ import annotations

import gc
import os
import sys
from _socket import MSG_PEEK

# Bound now, since a preloaded module may have gevent replace them.
from os import close, fork
from select import select
from time import monotonic

from .._platform import processes, system
from .._platform.import_hooks import CallbackFinder
from .._transport import fd_passing, wire
from .._transport.codec import dumps, loads
from . import process as this_process
from .memory import memory
from .programs import own_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal

_NEVER = float("inf")
_MEMORY_POLL = 0.01
_IDLE_MEMORY_POLL = 0.5  # For threads that a task left behind.
_EXACT_MEMORY_SHARE = 0.05  # Of the time, for the slow count of pages that a fork has copied.


def encode(*message: Any) -> bytes:
    """A message in either direction: the name of the receiver's method, and its arguments."""
    return wire.frame(wire.CONFIG, 0, dumps(message, 5))


class _Worker:
    def __init__(self, pid: int, lifeline: int) -> None:
        self.pid = pid
        self.lifeline = lifeline  # When this closes, Linux kills the worker's group.
        self.busy = True
        self.check_at = self.exact_check_at = 0.0


class Template:
    def __init__(self, messages: int, files: int, dump: int) -> None:
        self._socket = fd_passing.as_socket(os.dup(messages), blocking=True)  # Low, for select.
        self._files = fd_passing.Receiver(fd_passing.as_socket(files, blocking=True))
        self._woken, self._wake = os.pipe()
        self._dump = dump
        close(messages)
        for fd in files, dump:
            os.set_inheritable(fd, False)
        self._decoder = wire.Decoder()
        self._unsent = bytearray()
        self._workers: dict[int, _Worker] = {}  # By the pool's number for each.
        self._arguments = sys.argv[2:4]
        self._worker_command = own_command("worker")
        self._interpreter_path = sys.path.copy()
        self._forks = self._preloads = False
        self._limit: int | None = None
        self._inherited = 0
        self._child_fds: list[int] = []  # Set only in a forked worker.
        self._path: list[str] = []
        self._sigchld_before: tuple[int, Any] | None = None  # The wake-up descriptor and handler.

    def serve(self) -> list[int]:
        """Returns only in a forked worker, with its descriptors."""
        this_process.attach(self._dump, self._disconnect)
        messages = self._socket.fileno()
        while not self._child_fds:
            writing = [messages] if self._unsent else []
            due = min((worker.check_at for worker in self._workers.values()), default=_NEVER)
            wait = None if self._limit is None or due == _NEVER else max(due - monotonic(), 0)
            readable, writable, _ = select([messages, self._woken], writing, [], wait)
            if writable:
                self._flush()
            if self._woken in readable:
                os.read(self._woken, 4096)
                self._reap()
            if self._limit is not None:
                self._check_memory(self._limit)
            if messages in readable:
                self._receive()
        return self._child_fds

    def _receive(self) -> None:
        try:
            data = self._socket.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            self._end()
        for *_, body in self._decoder.feed(data):
            name, *arguments = loads(body)
            getattr(self, name)(*arguments)
            if self._child_fds:
                return

    def _send(self, *message: Any) -> None:
        self._unsent += encode(*message)
        self._flush()

    def _flush(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent, fd_passing.no_sigpipe())]
        except BlockingIOError:
            return
        except OSError:
            self._end()

    def _end(self) -> NoReturn:
        pids = {worker.pid for worker in self._workers.values()}
        for pid in pids:
            processes.send_signal(pid)
        processes.end_sessions(pids)
        for pid in pids:
            processes.reap(pid)
        if self._preloads:
            from .preload import preloaded

            preloaded.clean_up()
            processes.end_sessions({os.getsid(0)})  # Commands that the modules started.
        os._exit(0)

    # The pool's requests

    def start(self, path: list[str], forks: bool, limit: int | None, plan: bytes | None) -> None:
        self._forks, self._limit, self._path = forks, limit, path
        if forks:
            from . import main  # noqa: F401
        this_process.adopt_path(path)
        if os.getppid() == 1:  # The pool's process would inherit them, and never reap them.
            processes.adopt_orphans()
        if plan is not None:
            self._preload(plan)
        self._socket.setblocking(False)
        os.set_blocking(self._wake, False)
        wakeup = signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        self._sigchld_before = wakeup, signal.signal(signal.SIGCHLD, lambda *_: None)
        self._prepare_to_fork()
        self._send("ready", self._inherited)

    def _preload(self, plan: bytes) -> None:
        from .preload import CannotPreload, preloaded

        self._preloads = True
        # An import may hold the GIL for ever, so a fork watches for the pool's death meanwhile.
        # The pool sends nothing before `ready`, so only its death ends the wait.
        if not (guard := self._fork()):
            try:
                self._socket.recv(1, MSG_PEEK)
            finally:
                processes.end_sessions({os.getsid(0)})
        try:
            preloaded.load(loads(plan), announce=lambda name: self._send("preloading", name))
        except CannotPreload as error:
            self._send("cannot_preload", *error.args)
            self._end()
        processes.send_signal(guard)
        processes.reap(guard)
        self._inherited = processes.own_memory(os.getpid()) if system.LINUX else 0

    def spawn(self, number: int, count: int, path: list[str], imports: list[str]) -> None:
        """`imports` are parts of the runtime that earlier workers had to import."""
        files = self._files.receive(count)
        lifeline: tuple[int, ...] = ()
        try:
            if len(files) < count:
                raise OSError("Too many open files in the pool's template process")
            if imports and self._forks:
                _import_runtime(imports)
                self._prepare_to_fork()
            lifeline = os.pipe()
            pid = self._fork()
        except OSError as error:
            for fd in lifeline:
                close(fd)
            self._send("cannot_spawn", number, str(error))
            return
        if pid:
            close(lifeline[0])
            self._workers[number] = _Worker(pid, lifeline[1])
            self._send("spawned", number, pid)
            return
        fds = [file.fd for file in files]
        for file in files:
            file.fd = -1  # So that it stays open.
        os.setsid()
        processes.kill_group_when_closed(lifeline[0])
        close(lifeline[1])
        self._become_worker(number, [*fds, lifeline[0]], path)

    def send_signal(self, number: int, signal_number: int) -> None:
        if worker := self._workers.get(number):
            processes.send_signal(worker.pid, signal_number)

    def set_busy(self, number: int, busy: bool) -> None:
        if worker := self._workers.get(number):
            worker.busy, worker.check_at = busy, min(worker.check_at, monotonic() + _MEMORY_POLL)

    # Starting a worker

    def _prepare_to_fork(self) -> None:
        if self._preloads:
            from .preload import preloaded

            preloaded.module_count = len(sys.modules)
        gc.freeze()  # A collection in a worker would otherwise copy every shared page.

    def _fork(self) -> int:
        with this_process.ForkAsWorker():
            return fork()

    def _become_worker(self, number: int, fds: list[int], path: list[str]) -> None:
        if not self._forks:
            for fd in *fds, int(self._arguments[1]):
                os.set_inheritable(fd, True)
            arguments = [",".join(map(str, fds)), *self._arguments, *path]
            this_process.run_instead([*self._worker_command, *arguments])
        self._disconnect()
        if path != self._path:
            removed = set(self._path) - set(path) - set(self._interpreter_path)
            sys.path[:] = [entry for entry in sys.path if entry not in removed]
            this_process.adopt_path(path)
        # A new interpreter would look again for a folder that did not exist.
        for entry in sys.path:
            if sys.path_importer_cache.get(entry, True) is None:
                del sys.path_importer_cache[entry]
        if self._preloads:
            from .preload import preloaded

            preloaded.enter_worker(number)
            memory.inherited = self._inherited
        self._child_fds = fds

    def _disconnect(self) -> None:
        """In a fork, give up all that is the template's."""
        if self._sigchld_before is not None:
            wakeup, handler = self._sigchld_before
            signal.set_wakeup_fd(wakeup)
            signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
        self._socket.close()
        self._files.socket.close()
        for fd in self._woken, self._wake, *(worker.lifeline for worker in self._workers.values()):
            close(fd)

    # Watching workers

    def _reap(self) -> None:
        while True:
            try:
                pid, status, usage = processes.next_child_change()
            except ChildProcessError:
                return
            if not pid:
                return
            number = next((n for n, worker in self._workers.items() if worker.pid == pid), None)
            if number is None:
                continue
            if os.WIFCONTINUED(status) or os.WIFSTOPPED(status):
                self._send("stopped", number, not os.WIFCONTINUED(status))
                continue
            processes.send_signal(-pid)
            self._send("exited", number, os.waitstatus_to_exitcode(status), usage)
            processes.end_sessions({pid})
            close(self._workers.pop(number).lifeline)

    def _check_memory(self, limit: int) -> None:
        for number, worker in self._workers.items():
            if (now := monotonic()) < worker.check_at:
                continue
            worker.check_at = now + (_MEMORY_POLL if worker.busy else _IDLE_MEMORY_POLL)
            if (used := processes.own_memory(worker.pid)) > limit and self._inherited:
                used -= self._inherited
                if used <= limit and now >= worker.exact_check_at:
                    used = processes.own_memory(worker.pid, self._inherited)
                    worker.exact_check_at = now + (monotonic() - now) / _EXACT_MEMORY_SHARE
            if used > limit:
                self._send("too_large", number, used)
                processes.send_signal(worker.pid)
                worker.check_at = _NEVER


def _import_runtime(names: list[str]) -> None:
    for name in names:
        try:
            with CallbackFinder():
                __import__(name)
        except Exception:
            continue  # The worker that needs it will meet the error, and report it.


def main() -> NoReturn:
    # In a daemon that has closed stdio, a worker's descriptors must not get those numbers.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    close(null)
    messages, files, dump = map(int, sys.argv[1].split(","))
    template = Template(messages, files, dump)
    this_process.set_up(tracker=int(sys.argv[3]))
    fds = template.serve()
    from .main import run

    run(fds)
