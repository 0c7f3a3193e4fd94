"""Workers as processes of this machine."""

from __future__ import annotations

import errno
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..._death import Death
from ..._loops.loop import Callback, Loop, nothing
from ..._pickling.stacks import format_dump
from ..._platform import system
from ..._platform.forks import descriptor_lock, disown_after_fork
from ..._transport import fd_passing
from ..launcher import Capabilities, LinkListener, WorkerSpec
from .command import import_path
from .inherited import PinnedSpec, pin_inherited
from .pipes import Pipes
from .process import WorkerProcess

if TYPE_CHECKING:
    from ..._transport.shared_buffer import Descriptor

_DUMP_POLL = 0.01
_SEND_AGAIN = 0.002
# Ways in which Linux and macOS say that too many descriptors have been sent and not yet received.
_NO_ROOM = {errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS, errno.EMSGSIZE}
# Until a worker is spawned, the pool holds the worker's descriptors as well as its own.
_MAX_SPAWNING = 4
_NO_PROC = (
    "memory_limit needs /proc to measure a worker's memory. Mount it, or leave memory_limit out "
    "and limit the container's memory"
)

_unspawned: dict[Loop, list[LocalLink]] = {}  # Only the first few of each loop have descriptors.


class LocalLauncher:
    capabilities = Capabilities(
        shares_files=True,
        shares_output=True,
        shares_authkey=True,
        passes_descriptors=True,
        recalls_tickets=True,
    )

    def default_size(self) -> int:
        return max(1, int(system.usable_cpus()) - 1)

    def open(self, spec: WorkerSpec, loop: Loop) -> LocalSpawner:
        system.require_posix()
        return LocalSpawner(spec, loop)


class LocalSpawner:
    def __init__(self, spec: WorkerSpec, loop: Loop) -> None:
        self._spec = pin_inherited(spec)
        self._loop = loop
        self._sys_path: list[str] = []
        self._import_path: list[str] = []

    def launch(self, listener: LinkListener) -> LocalLink:
        return LocalLink(self._spec, self._loop, listener)

    def import_path(self) -> list[str]:
        if sys.path != self._sys_path:
            self._sys_path, self._import_path = sys.path.copy(), import_path(self._spec)
        return self._import_path

    def close(self, then: Callback) -> bool:
        return True

    def abandon(self) -> None:
        """Each link has freed what it held."""


class _Writer:
    """Writes to a worker without ever blocking. Holds everything back until it is opened."""

    _fd: int
    _send: Callable[[bytes | bytearray], int]

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._pending = bytearray()
        self._held = True
        self._watching = False

    def open(self, fd: int, send: Callable[[bytes | bytearray], int]) -> None:
        self._fd, self._send = fd, send
        self._release()

    def write(self, data: bytes) -> None:
        if self._held:
            self._pending += data
            return
        try:
            done = self._send(data)
        except BlockingIOError:
            done = 0
        if done < len(data):
            self._pending += memoryview(data)[done:]
            self._held = self._watching = True
            self._loop.watch(self._fd, self._release, write=True)

    def _release(self) -> None:
        try:
            while self._pending:
                del self._pending[: self._send(self._pending)]
        except BlockingIOError:
            if not self._watching:
                self._watching = True
                self._loop.watch(self._fd, self._release, write=True)
            return
        self.stop()
        self._held = False

    def disown(self) -> None:
        self._pending.clear()
        self._held, self._watching = True, False

    def stop(self) -> None:
        self._held = True
        if self._watching:
            self._watching = False
            self._loop.unwatch(self._fd, write=True)


class LocalLink:
    """One worker, through the pool's ends of its pipes."""

    def __init__(self, spec: PinnedSpec, loop: Loop, listener: LinkListener) -> None:
        self._spec = spec
        self._loop = loop
        self._listener = listener
        self._pipes = self.tickets = Pipes()
        self._process: WorkerProcess | None = None  # Until it is this worker's turn to be spawned.
        self._tasks, self._control = _Writer(loop), _Writer(loop)
        self._unsent_files: deque[list[Descriptor]] = deque()
        self._reading = self._closed = self._given_up = False
        self._cancel_dump: Callback = nothing
        self._cancel_send: Callback = nothing
        line = _unspawned.setdefault(loop, [])
        line.append(self)
        disown_after_fork(self)
        if len(line) <= _MAX_SPAWNING:
            self._spawn()

    @property
    def files(self) -> LocalLink:
        return self

    def _spawn(self) -> None:
        loop, pipes = self._loop, self._pipes
        if self._spec.memory_limit is not None and not system.can_measure_memory():
            self._end_unspawned(Death("start-failed", detail=_NO_PROC, final=True))
            return
        try:
            with descriptor_lock:
                pipes.open()
                self._process = WorkerProcess(
                    self._spec,
                    pipes.theirs,
                    pipes.lifeline,
                    on_spawn=lambda: loop.call_from_thread(self._spawned),
                    on_exit=lambda: loop.call_from_thread(self._exited),
                )
        except Exception as error:
            pipes.close()
            self._end_unspawned(Death("start-failed", detail=f"it could not be launched: {error}"))

    def _end_unspawned(self, death: Death) -> None:
        self._given_up = True
        self._loop.call_soon(lambda: self._end(death))

    def _leave_line(self) -> None:
        line = _unspawned.get(self._loop, [])
        if self in line:
            had_a_turn = line.index(self) < _MAX_SPAWNING
            line.remove(self)
            if not line:
                del _unspawned[self._loop]
            elif had_a_turn and len(line) >= _MAX_SPAWNING:
                self._loop.call_soon(line[_MAX_SPAWNING - 1]._take_turn)

    def _take_turn(self) -> None:
        if not (self._closed or self._given_up):
            self._spawn()

    def _spawned(self) -> None:
        if self._closed:
            return
        assert self._process is not None
        pipes = self._pipes
        pipes.close_theirs()
        self._leave_line()
        self._listener.spawned(self._process.pid)
        self._reading = True
        self._loop.watch(pipes.results, self.poll)
        # Not before now: a worker does nothing until told, so it cannot outrun its watchdog.
        self._send_unsent_files()
        self._tasks.open(*pipes.tasks)
        self._control.open(*pipes.control)

    def send(self, tickets: bytes, frames: bytes) -> None:
        if self._closed:
            return
        if self._process is not None:
            self._process.watch_memory()
        if tickets:
            os.write(self._pipes.tickets_out, tickets)
        self._tasks.write(frames)

    def control(self, frames: bytes) -> None:
        self._control.write(frames)

    def poll(self) -> bool:
        if not self._reading:
            return False
        try:
            data = os.read(self._pipes.results, 65536)
        except BlockingIOError:
            return False
        if data:
            self._listener.received(data)
            return True
        self._stop_reading()
        self._listener.output_ended()
        return False

    def dump(self) -> None:
        if self._process is not None:
            self._process.request_dump()
        self._cancel_dump()
        self._await_dump(0, tries=25)

    def _await_dump(self, size: int, tries: int) -> None:
        """Nothing marks a dump's end, so wait until it has stopped growing."""
        now = self._pipes.dump_size()
        if now == size > 0 or not tries:
            self._listener.dumped(self._read_dump())
        else:
            again = lambda: self._await_dump(now, tries - 1)  # noqa: E731
            self._cancel_dump = self._loop.call_later(_DUMP_POLL, again)

    def _read_dump(self) -> str | None:
        data = self._pipes.read_dump()
        return format_dump(data.decode(errors="replace")) if data else None

    def memory(self) -> int:
        return self._process.memory() if self._process else 0

    def is_stopped(self) -> bool:
        return self._process is not None and self._process.is_stopped()

    def rest(self) -> None:
        if self._process is not None:
            self._process.rest()

    def kill(self) -> None:
        if self._process is None:
            self._end_unspawned(Death("signal", signal="SIGKILL"))
        else:
            self._process.kill()

    def send_files(self, files: list[Descriptor], required: bool = True) -> None:
        if self._closed:
            return
        if self._unsent_files or not self._reading or not self._try_to_send(files):
            if not required:
                raise BlockingIOError(errno.EAGAIN, "the worker has too many files to receive")
            self._unsent_files.append(files)
            if self._reading and len(self._unsent_files) == 1:
                self._cancel_send = self._loop.call_later(_SEND_AGAIN, self._send_unsent_files)

    def _try_to_send(self, files: list[Descriptor]) -> bool:
        try:
            fd_passing.send(self._pipes.files, files)
        except OSError as error:
            if error.errno in _NO_ROOM:
                return False
            # A worker that has died leaves its task's ticket, so the task goes to another.
            if not fd_passing.means_closed(error):
                raise
        return True

    def _send_unsent_files(self) -> None:
        """By a timer, since a socket is writable also while the user's quota of files is full."""
        unsent = self._unsent_files
        while unsent and not self._closed:
            if not self._try_to_send(unsent[0]):
                self._cancel_send = self._loop.call_later(_SEND_AGAIN, self._send_unsent_files)
                return
            unsent.popleft()

    def receive_files(self, count: int) -> list[Descriptor]:
        return self._pipes.file_receiver.receive(count)

    def _exited(self) -> None:
        if self._closed:
            return
        assert self._process is not None
        # Bounded: a process that escaped the worker's group could write for ever.
        for _ in range(32):
            if not self.poll():
                break
        self._end(self._process.death(self._read_dump()))

    def _end(self, death: Death) -> None:
        if self._closed:
            return
        self._detach()
        try:
            self._listener.exited(death, self._pipes.recall())
        finally:
            self._close_files()
            if self._process is not None:
                self._process.join()

    def abandon(self) -> None:
        if not self._closed:
            self._detach()
            if self._process is not None:
                self._process.kill()
                self._process.join()
            self._close_files()

    def _detach(self) -> None:
        self._closed = True
        self._leave_line()
        self._stop_reading()
        self._tasks.stop()
        self._control.stop()
        self._cancel_dump()
        self._cancel_send()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.unwatch(self._pipes.results)

    def disown(self) -> None:
        """A fork that kept the lifeline open would keep workers alive after the parent's death."""
        _unspawned.clear()
        self._closed, self._reading = True, False
        self._tasks.disown()
        self._control.disown()
        if self._process is not None:
            self._process.disown()
        self._close_files()

    def _close_files(self) -> None:
        with descriptor_lock:
            self._unsent_files.clear()
            self._pipes.close()
