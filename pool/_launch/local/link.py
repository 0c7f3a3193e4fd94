"""The pool's end of one worker on this machine."""

from __future__ import annotations

import errno
import os
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from ..._loops.loop import Callback, Loop, nothing
from ..._platform import processes
from ..._platform.forks import descriptor_lock, disown_after_fork
from ..._transport import fd_passing
from ..._values.death import Death, over_memory_limit
from ..launcher import LinkListener
from .pipes import WorkerPipes
from .writer import Writer

if TYPE_CHECKING:
    from ..._transport.shared_buffer import Descriptor
    from .template import Template

_SEND_AGAIN = 0.002
# Ways in which Linux and macOS say that too many descriptors have been sent and not yet received.
_NO_ROOM = {errno.EAGAIN, errno.ETOOMANYREFS, errno.ENOBUFS, errno.EMSGSIZE}


class LocalLink:
    """Data goes through the worker's own pipes, and signals through its template."""

    def __init__(self, memory_limit: int | None, loop: Loop) -> None:
        self.pipes = self.tickets = WorkerPipes()
        # The template sets these.
        self.template: Template | None = None
        self.first_template: Template | None = None
        self.number = self.pid = self.fatal_size = 0
        self.stopped = False
        self.final_usage: processes.Usage | None = None

        self._memory_limit = memory_limit
        self._loop = loop
        self._is_spare = True  # It has no listener yet, and its worker waits to be told anything.
        self._tasks, self._control = Writer(loop), Writer(loop)
        self._unsent_files: deque[list[Descriptor]] = deque()
        self._reading = self._resting = self._closed = self._killed = False
        self._cancel_dump: Callback = nothing
        self._cancel_send: Callback = nothing
        disown_after_fork(self)

    @property
    def files(self) -> LocalLink:
        return self

    @property
    def is_wanted(self) -> bool:
        return not (self._killed or self._closed or self._is_spare)

    def hand_to(self, listener: LinkListener) -> None:
        self._listener, self._is_spare = listener, False
        if self.pid:
            self._loop.call_soon(self.spawned)

    def spawned(self) -> None:
        if self._resting:
            self._set_resting(True)  # The template may not have known the worker then.
        if self._closed or self._is_spare:
            return
        self._listener.spawned(self.pid)
        self._reading = True
        self._loop.watch(self.pipes.results, self.poll)
        # Only now, so that a worker whose pid the pool never learns does nothing, and exits.
        self._send_unsent_files()
        self._tasks.open(*self.pipes.tasks)
        self._control.open(*self.pipes.control)

    def send(self, tickets: bytes, frames: bytes) -> None:
        if self._closed:
            return
        if self._resting:
            self._set_resting(False)
        if tickets:
            os.write(self.pipes.tickets_out, tickets)
        self._tasks.write(frames)

    def control(self, frames: bytes) -> None:
        self._control.write(frames)

    def poll(self) -> bool:
        if not self._reading:
            return False
        try:
            data = os.read(self.pipes.results, 65536)
        except BlockingIOError:
            return False
        if data:
            self._listener.received(data)
            return True
        self._stop_reading()
        if self.template is not None:
            self.template.resume()
        self._listener.output_ended()
        return False

    def dump(self) -> None:
        if self.template is not None:
            self._cancel_dump()
            dump = self.template.request_dump(self)
            self._cancel_dump = dump.read_when_written(self._loop, self._listener.dumped)

    def dump_so_far(self) -> str | None:
        return self.pipes.dump.peek()

    def memory(self) -> int:
        if (template := self.template) is None or not self.pid:
            return 0
        used = processes.own_memory(self.pid, template.inherited_memory)
        if self._memory_limit is not None and self._loop.is_current():
            template.catch_up()
        # Keep the last size after a kill, or the start-up memory check would see 0.
        return max(used, self.fatal_size)

    def usage(self) -> processes.Usage | None:
        is_alive = self.pid and not (self._closed or self.final_usage)
        return processes.usage(self.pid) if is_alive else self.final_usage

    def is_stopped(self) -> bool:
        if self.template is not None:
            self.template.catch_up()
        return self.stopped

    def rest(self) -> None:
        if self._memory_limit is not None and not self._resting:
            self._set_resting(True)

    def _set_resting(self, resting: bool) -> None:
        self._resting = resting
        if self.template is not None:
            self.template.send("set_busy", self.number, not resting)

    def kill(self) -> None:
        self._killed = True
        if self.template is not None:
            self.template.kill(self)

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
            fd_passing.send(self.pipes.files, files)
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
        return self.pipes.file_receiver.receive(count)

    def end_soon(self, death: Death) -> None:
        self.template = None
        self._loop.call_soon(lambda: self.end(death))

    def end(self, death: Death) -> None:
        # Bounded: a process that escaped the worker's group could write for ever.
        for _ in range(32):
            if not self.poll():
                break
        if self._closed:
            return
        if self.fatal_size and self._memory_limit is not None:
            death = over_memory_limit(self.fatal_size, self._memory_limit)
        elif self.pid:
            death = replace(death, stack=self.pipes.dump.read())
        self._detach()
        try:
            if not self._is_spare:
                self._listener.exited(death, self.pipes.recall())
        finally:
            self._close_files()

    def abandon(self) -> None:
        if not self._closed:
            self.kill()
            self._detach()
            self._close_files()

    def _detach(self) -> None:
        self._closed, self.template = True, None
        self._stop_reading()
        self._tasks.stop()
        self._control.stop()
        self._cancel_dump()
        self._cancel_send()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.unwatch(self.pipes.results)

    def disown(self) -> None:
        self._closed, self._reading, self.template = True, False, None
        self._tasks.disown()
        self._control.disown()
        self._close_files()

    def _close_files(self) -> None:
        with descriptor_lock:
            self._unsent_files.clear()
            self.pipes.close()
