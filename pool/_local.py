"""Workers as processes of this machine."""

from __future__ import annotations

import os
import socket
import sys
import threading
from typing import TYPE_CHECKING

from . import _fds, _mailbox, _os
from ._errors import PoolError
from ._launcher import Death, Sink, WorkerSpec
from ._loop import Callback, Loop, nothing
from ._stacks import format_dump
from ._wire import TICKET

if TYPE_CHECKING:
    from ._shared_buffer import Descriptor

_DUMP_POLL = 0.01
_links: set[LocalLink] = set()
# Held while descriptors are opened or closed, so that a fork knows exactly which are ours.
_fork_lock = threading.RLock()


class LocalLauncher:
    local = True

    def default_size(self) -> int:
        return max(1, int(_os.usable_cpus()) - 1)

    def launch(self, spec: WorkerSpec, loop: Loop, sink: Sink) -> LocalLink:
        return LocalLink(spec, loop, sink)


def require_posix() -> None:
    if sys.platform == "win32":
        raise PoolError("glasspool runs on Linux and macOS. On Windows, use WSL or a container.")


class _Writer:
    """The writing end of a pipe, which never blocks."""

    def __init__(self, fd: int, loop: Loop) -> None:
        self._fd = fd
        self._loop = loop
        self._pending = bytearray()
        self._held = True
        self._watching = False

    def write(self, data: bytes) -> None:
        if self._held:
            self._pending += data
            return
        try:
            done = os.write(self._fd, data)
        except BlockingIOError:
            done = 0
        if done < len(data):
            self._pending += memoryview(data)[done:]
            self._held = self._watching = True
            self._loop.watch(self._fd, self.release, write=True)

    def release(self) -> None:
        try:
            while self._pending:
                del self._pending[: os.write(self._fd, self._pending)]
        except BlockingIOError:
            if not self._watching:
                self._watching = True
                self._loop.watch(self._fd, self.release, write=True)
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
    """The pool's ends of a worker's pipes."""

    def __init__(self, spec: WorkerSpec, loop: Loop, sink: Sink) -> None:
        from ._process import WorkerProcess

        self._loop = loop
        self._sink = sink
        self._fds: set[int] = set()
        self._sockets: list[socket.socket] = []
        self._reading = self._closed = False
        self._dump_offset = 0
        self._cancel_dump: Callback = nothing
        self._cancel_kill: Callback = nothing
        try:
            with _fork_lock:
                theirs, lifeline = self._open()
                self._process = WorkerProcess(
                    spec,
                    theirs,
                    lifeline,
                    on_spawn=lambda: loop.call_from_thread(self._spawned),
                    on_exit=lambda: loop.call_from_thread(self._exited),
                )
                _links.add(self)
        except BaseException:
            self.close_files()
            raise

    def _open(self) -> tuple[list[int], int]:
        def pipe(*nonblocking: int) -> list[int]:
            ends = self._adopt(*os.pipe())
            for end in nonblocking:
                os.set_blocking(ends[end], False)
            return ends

        tasks, tasks_out = pipe(1)
        self._results, results = pipe(0)
        self._tickets_in, self._tickets_out = pipe(0, 1)
        control, control_out = pipe(1)
        lifeline, _ = pipe()
        (self._dump,) = self._adopt(_os.anonymous_file())
        (self._mailbox,) = self._adopt(_os.anonymous_file())
        _mailbox.prepare(self._mailbox)
        ours, files = self._adopt(*(end.detach() for end in socket.socketpair()))
        self._sockets.append(socket.socket(fileno=ours))
        self._fds.remove(ours)
        self._sockets[0].setblocking(False)
        # The worker's reading ends stay open here too: writing to a dead worker would otherwise
        # raise SIGPIPE, which ends a program that has restored the signal's default action.
        self._not_ours = {results, lifeline}
        self._tasks = _Writer(tasks_out, self._loop)
        self._control = _Writer(control_out, self._loop)
        theirs = [tasks, results, self._tickets_in, control, files, self._dump, self._mailbox]
        return theirs, lifeline

    def _adopt(self, *fds: int) -> list[int]:
        """In a daemon that has closed stdio, these may have its numbers, and so are moved."""
        import fcntl

        self._fds.update(fds)
        moved = []
        for fd in fds:
            moved.append(fd if fd > 2 else fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3))
            self._fds.add(moved[-1])
        self._close({*fds} - {*moved})
        return moved

    def _spawned(self) -> None:
        if self._closed:
            return
        self._close(self._not_ours)
        self._sink.spawned(self._process.pid)
        self._reading = True
        self._loop.watch(self._results, self.poll)
        # Not before now: a worker does nothing until told, so it cannot outrun its watchdog.
        self._tasks.release()
        self._control.release()

    def send(self, tickets: bytes, frames: bytes) -> None:
        if self._closed:
            return
        self._process.watch_memory()
        if tickets:
            os.write(self._tickets_out, tickets)
        self._tasks.write(frames)

    def control(self, frames: bytes) -> None:
        self._control.write(frames)

    def recall(self) -> bytes:
        try:
            return os.read(self._tickets_in, 65536) if self._fds else b""
        except BlockingIOError:
            return b""

    def unclaimed(self) -> int:
        import fcntl
        import termios

        if self._closed:
            return 0
        waiting = fcntl.ioctl(self._tickets_in, termios.FIONREAD, bytes(4))
        return int.from_bytes(waiting, sys.byteorder) // TICKET.size

    def poll(self) -> bool:
        if not self._reading:
            return False
        try:
            data = os.read(self._results, 65536)
        except BlockingIOError:
            return False
        if data:
            self._sink.received(data)
            return True
        self._stop_reading()
        # Most likely it is exiting. If a task closed the pipe instead, it is of no more use.
        self._cancel_kill = self._loop.call_later(2, self.kill)
        return False

    def dump(self) -> None:
        self._process.request_dump()
        self._cancel_dump()
        self._await_dump(self._dump_offset, tries=25)

    def _await_dump(self, size: int, tries: int) -> None:
        """Nothing marks a dump's end, so wait until the file has stopped growing."""
        now = os.fstat(self._dump).st_size
        if now == size > self._dump_offset or not tries:
            self._sink.dumped(self._read_dump())
        else:
            again = lambda: self._await_dump(now, tries - 1)  # noqa: E731
            self._cancel_dump = self._loop.call_later(_DUMP_POLL, again)

    def _read_dump(self) -> str | None:
        data = os.pread(self._dump, 1 << 20, self._dump_offset)
        self._dump_offset += len(data)
        return format_dump(data.decode(errors="replace")) if data else None

    def memory(self) -> int:
        return self._process.memory()

    def rest(self) -> None:
        self._process.rest()

    def kill(self) -> None:
        self._process.kill()

    def mailbox(self) -> _mailbox.Mailbox:
        return _mailbox.Mailbox(self._mailbox, _mailbox.POOL)

    def send_files(self, files: list[Descriptor]) -> None:
        _fds.send(self._sockets[0], files)

    def receive_files(self, count: int) -> list[Descriptor]:
        return _fds.receive(self._sockets[0], count)

    def _exited(self) -> None:
        if self._closed:
            return
        # Bounded: a process that escaped the worker's group could write for ever.
        for _ in range(32):
            if not self.poll():
                break
        death: Death = self._process.death(self._read_dump())
        self._detach()
        try:
            self._sink.exited(death)
        finally:
            self.close_files()
            self._process.join()

    def abandon(self) -> None:
        if not self._closed:
            self._detach()
            self._process.kill()
            self._process.join()
            self.close_files()

    def _detach(self) -> None:
        self._closed = True
        self._stop_reading()
        self._tasks.stop()
        self._control.stop()
        self._cancel_dump()
        self._cancel_kill()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.unwatch(self._results)

    def _close(self, fds: set[int]) -> None:
        with _fork_lock:
            self._fds = self._fds - fds
            for fd in fds:
                os.close(fd)

    def disown(self) -> None:
        """In a fork. The loop is left alone, since the kernel shares its state with the parent."""
        self._closed, self._reading = True, False
        self._tasks.disown()
        self._control.disown()
        self._process.disown()
        self.close_files()

    def close_files(self) -> None:
        with _fork_lock:
            _links.discard(self)
            self._close(self._fds)
            for channel in self._sockets:
                channel.close()


def _disown_after_fork() -> None:
    """A fork that kept a lifeline open would keep the workers alive after their owner's death."""
    for link in list(_links):
        link.disown()
    _fork_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_fork_lock.acquire,
        after_in_parent=_fork_lock.release,
        after_in_child=_disown_after_fork,
    )
