"""One worker process, from spawn to reaping, in a thread of its own.

The thread keeps spawning off the event loop, sees death from the process itself on any POSIX
system, and still cleans up when the loop has ended.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any

from ..._death import Death, over_memory_limit
from ..._platform import greenlets, system
from ..._platform.forks import spawn_lock
from ..._worker.process import DUMP_SIGNAL, PARENT_SIGNALS
from ..launcher import WorkerSpec
from .command import command, environment, helper_command
from .inherited import PinnedSpec
from .installation import CannotStart, is_frozen, require_unchanged_package
from .resource_tracker import tracker_descriptor

# It reads a pipe that only the parent holds open. Unlike a thread in the worker it needs no GIL,
# and unlike Linux's parent-death signal it takes the whole group. Where /proc lists them, it also
# takes the session's other groups, which commands such as `timeout` make.
_WATCHDOG = """
trap "" HUP INT TERM; read _; session=$1; kill -9 -"$session"
for file in /proc/[0-9]*/stat; do
    read -r line <"$file" && set -- ${line##*) } && [ "$4" = "$session" ] && kill -9 -"$3"
done
"""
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
_MEMORY_POLL = 0.01
_IDLE_MEMORY_POLL = 0.5  # For threads that a task left behind.


class WorkerProcess:
    def __init__(
        self,
        spec: PinnedSpec,
        fds: list[int],
        lifeline: int,
        on_spawn: Callable[[], None],
        on_exit: Callable[[], None],
    ) -> None:
        self.pid = 0
        self._limit = spec.memory_limit
        self._code: int | None = None
        self._fault: Death | None = None
        self._fatal_size = 0
        self._doomed = False
        self._busy = threading.Event()
        self._gone = threading.Event()
        self._on_spawn, self._on_exit = on_spawn, on_exit
        self._swept = True
        self._thread = _start(self._live, spec, fds, lifeline)

    def _live(self, spec: PinnedSpec, fds: list[int], lifeline: int) -> None:
        try:
            with contextlib.ExitStack() as stack:
                worker = _spawn_worker(spec, fds)
                self.pid = worker.pid
                stack.callback(self._reap, worker)
                watchdog = _spawn_watchdog(spec, worker.pid, lifeline)
                stack.callback(watchdog.wait)
                stack.callback(watchdog.kill)
                if self._limit is not None:
                    stack.callback(_start(self._guard_memory, self._limit).join)
                    stack.callback(self._busy.set)
                    stack.callback(self._gone.set)
                self._on_spawn()
                system.prepare_to_list_processes()
                if not self._doomed:
                    worker.wait()
                self.kill()
        except CannotStart as error:
            self._fault = Death("start-failed", detail=str(error), final=True)
        except Exception as error:
            self._fault = Death("start-failed", detail=f"it could not be spawned: {error}")
        self._on_exit()
        # With no descriptor to spare, the sweep must wait for the worker's own to be closed.
        for _ in range(50):
            if self._swept:
                return
            time.sleep(0.01)
            self._swept = _sweep(self.pid)

    def _reap(self, worker: subprocess.Popen[bytes]) -> None:
        self.kill()
        self._code = worker.wait()
        self._swept = _sweep(worker.pid)

    def _guard_memory(self, limit: int) -> None:
        while not self._gone.wait(_MEMORY_POLL):
            if (used := self.memory()) > limit:
                self._fault, self._fatal_size = over_memory_limit(used, limit), used
                self.kill()
                return
            self._busy.wait(_IDLE_MEMORY_POLL)

    def watch_memory(self) -> None:
        if self._limit is not None:
            self._busy.set()

    def rest(self) -> None:
        self._busy.clear()
        if self._gone.is_set():
            self._busy.set()

    def memory(self) -> int:
        used = system.own_memory(self.pid) if self.pid and self._code is None else 0
        # Keep the last size after a kill, or the start-up memory check would see 0.
        return max(used, self._fatal_size)

    def is_stopped(self) -> bool:
        try:
            return os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        except (OSError, AttributeError):  # macOS has no waitid before Python 3.13.
            return False

    def request_dump(self) -> None:
        self._signal(os.kill, DUMP_SIGNAL)

    def kill(self) -> None:
        self._doomed = True
        self._signal(os.killpg, signal.SIGKILL)

    def _signal(self, send: Callable[[int, int], None], number: int) -> None:
        if self.pid and self._code is None:
            # macOS refuses to signal a group that holds only zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send(self.pid, number)

    def disown(self) -> None:
        """In a fork of the parent, which must never signal the worker."""
        self.pid = 0

    def join(self) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(1)

    def death(self, stack: str | None) -> Death:
        if self._fault is not None:
            return self._fault
        code = self._code or 0
        if code >= 0:
            return Death("exit", exit_code=code, stack=stack)
        names = {number.value: number.name for number in signal.Signals}
        return Death("signal", signal=names.get(-code, f"SIG{-code}"), stack=stack)


def _sweep(session: int) -> bool:
    """End what is left in a dead worker's session. False if processes could not be listed."""
    try:
        # Commands such as `timeout` and shells with job control make groups of their own.
        groups = {session, *system.groups_in_session(session)}
    except OSError:
        return False
    for group in groups - {session}:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    # As pid 1 of a container, we inherit whatever the worker's tasks had started.
    for group in groups:
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-group, 0)
    return True


def _spawn(argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
    with spawn_lock:
        # The child inherits the mask, and lifts it once its handlers are in place.
        mask = signal.pthread_sigmask(signal.SIG_SETMASK, PARENT_SIGNALS)
        try:
            return greenlets.popen(argv, start_new_session=True, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn_worker(spec: PinnedSpec, fds: list[int]) -> subprocess.Popen[bytes]:
    require_unchanged_package()
    env = environment(spec)
    # Another interpreter imports this process's copy of glasspool, unless that is in a bundle.
    python = spec.python if is_frozen() else None
    if python and _spawn([python, "-P", "-c", "import glasspool"], env=env).wait():
        raise CannotStart(f"this program is frozen, so glasspool must be installed for {python}")
    with spawn_lock:  # Or a fork could inherit the tracker's lock while it is held.
        tracker = tracker_descriptor(functools.partial(_spawn_tracker, spec))
    return _spawn(
        command(spec, fds, tracker),
        env=env,
        cwd=spec.directory if spec.directory and os.access(spec.directory, os.X_OK) else None,
        umask=spec.umask,
        stdin=subprocess.DEVNULL,
        pass_fds=[*fds, tracker, *spec.inherited_fds],
    )


def _spawn_tracker(spec: WorkerSpec, pipe: int) -> None:
    argv = helper_command(spec, "tracker")
    if os.path.exists(_SHELL):
        argv = [_SHELL, "-c", _LAZY_TRACKER, "glasspool-tracker", *argv]
    process = _spawn(argv, stdin=pipe, stdout=subprocess.DEVNULL)
    if argv[0] == _SHELL:
        process.wait()
    process.returncode = 0  # It outlives this process, which is no cause for Popen to warn.


def _spawn_watchdog(spec: WorkerSpec, group: int, lifeline: int) -> subprocess.Popen[bytes]:
    env: dict[str, str] | None
    if os.path.exists(_SHELL):
        argv, env = [_SHELL, "-c", _WATCHDOG, "glasspool-watchdog"], {}
    else:
        argv, env = helper_command(spec, "watchdog"), None
    null = subprocess.DEVNULL
    return _spawn([*argv, str(group)], env=env, stdin=lifeline, stdout=null, stderr=null)


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="glasspool-worker", daemon=True)
    Context().run(thread.start)  # On free-threaded builds a thread keeps its starter's context.
    return thread
