"""A template's process, from spawn to reaping, in a thread of its own.

The thread keeps spawning off the event loop, sees death from the process itself on any POSIX
system, and still cleans up when the loop has ended.
"""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from ..._platform import greenlets, processes
from ..._platform.forks import spawn_lock
from ..._values.death import Death, from_exit_code
from ..._worker.process import PARENT_SIGNALS
from ..launcher import WorkerSpec
from .command import environment, template_command, tracker_command
from .inherited import PinnedSpec
from .installation import CannotStart, is_frozen
from .resource_tracker import tracker_descriptor

# Most programs never use the resource tracker, so a shell stands in for it until a message needs
# it. It runs in the background, where a program that waits for all its children does not see it.
_LAZY_TRACKER = """
trap "" HUP INT TERM; exec 3<&0
while IFS= read -r line; do
    case $line in PROBE:* | '{"cmd":"PROBE"'*) continue; esac
    while printf '%s\\n' "$line" && IFS= read -r line; do :; done | "$@"; exit
done <&3 &
"""
_SHELL = "/bin/sh"


class TemplateProcess:
    def __init__(
        self,
        spec: PinnedSpec,
        fds: list[int],
        on_spawn: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        """The callbacks run in the thread. `on_spawn` comes also if the spawn fails."""
        self.death = Death("start-failed")
        self._pid = 0  # Only while it can be signalled.
        self._doomed = False
        arguments = spec, fds, on_spawn, on_exit
        self._thread = threading.Thread(
            None, self._run, "glasspool-template", arguments, daemon=True
        )
        Context().run(self._thread.start)  # With no GIL, a thread keeps its starter's context.

    def _run(
        self,
        spec: PinnedSpec,
        fds: list[int],
        on_spawn: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        try:
            try:
                process = _spawn_template(spec, fds)
            finally:
                on_spawn()
        except CannotStart as error:
            self.death = Death("start-failed", detail=str(error), final=True)
        except Exception as error:
            self.death = Death("start-failed", detail=f"it could not be spawned: {error}")
        else:
            self._pid = process.pid
            if self._doomed:
                self.kill()
            processes.prepare_to_end_sessions()
            self.death = from_exit_code(process.wait())
            self._pid = 0
            processes.end_sessions({process.pid})
        on_exit()

    def signal(self, number: int) -> None:
        if pid := self._pid:
            processes.send_signal(pid, number)

    def kill(self) -> None:
        self._doomed = True
        self.signal(signal.SIGKILL)

    def disown(self) -> None:
        """In a fork of the parent, which must never signal the template."""
        self._pid = 0

    def join(self, seconds: float) -> bool:
        if self._thread is not threading.current_thread():
            self._thread.join(seconds)
        return not self._thread.is_alive()


def _spawn(argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
    with spawn_lock:
        # The child inherits the mask, and lifts it once its handlers are in place.
        mask = signal.pthread_sigmask(signal.SIG_SETMASK, PARENT_SIGNALS)
        try:
            return greenlets.popen(argv, start_new_session=True, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn_template(spec: PinnedSpec, fds: list[int]) -> subprocess.Popen[bytes]:
    env = environment(spec)
    # Another interpreter imports this process's copy of glasspool, unless that is in a bundle.
    python = spec.python if is_frozen() else None
    if python and _spawn([python, "-P", "-c", "import glasspool"], env=env).wait():
        raise CannotStart(f"this program is frozen, so glasspool must be installed for {python}")
    with spawn_lock:  # Or a fork could inherit the tracker's lock while it is held.
        tracker = tracker_descriptor(functools.partial(_spawn_tracker, spec))
    return _spawn(
        template_command(spec, fds, tracker),
        env=env,
        cwd=spec.directory if spec.directory and os.access(spec.directory, os.X_OK) else None,
        umask=spec.umask,
        stdin=subprocess.DEVNULL,
        pass_fds=[*fds, tracker, *spec.inherited_fds],
    )


def _spawn_tracker(spec: WorkerSpec, pipe: int) -> None:
    argv = tracker_command(spec)
    if os.path.exists(_SHELL):
        argv = [_SHELL, "-c", _LAZY_TRACKER, "glasspool-tracker", *argv]
    process = _spawn(argv, stdin=pipe, stdout=subprocess.DEVNULL)
    if argv[0] == _SHELL:
        process.wait()
    process.returncode = 0  # It outlives this process, which is no cause for Popen to warn.
