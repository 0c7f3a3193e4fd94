"""Sets up the worker as a process: signals, crash dumps, forks, output and directory."""

from __future__ import annotations

import faulthandler
import os
import sys

from .._in_worker import process
from .._platform.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any

    from .channel import Channel
else:
    import _signal as signal  # The signal module would import enum.

# The parent decides when a worker ends, so these do nothing to it.
PARENT_SIGNALS = (signal.SIGINT, signal.SIGTERM)
DUMP_SIGNAL = signal.SIGUSR2

_dump_file = -1


def set_up(channel: Channel) -> None:
    global _dump_file
    process.is_worker, _dump_file = True, channel.dump
    # A handler, not SIG_IGN, which commands that tasks launch would inherit.
    for number in PARENT_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)  # C code may not retry after EINTR.
    # If the parent ignores it, every command that a task runs would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _mask(signal.SIG_UNBLOCK)
    faulthandler.enable(channel.dump)
    faulthandler.register(DUMP_SIGNAL, channel.dump)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)

    def become_ordinary() -> None:
        if process.is_worker:
            process.is_worker = False
            faulthandler.disable()
            faulthandler.unregister(DUMP_SIGNAL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            channel.disconnect()
        _mask(signal.SIG_UNBLOCK)

    # Blocked across the fork, or a child terminated at once would ignore the signal.
    os.register_at_fork(
        before=lambda: _mask(signal.SIG_BLOCK),
        after_in_parent=lambda: _mask(signal.SIG_UNBLOCK),
        after_in_child=become_ordinary,
    )


def share_tracker(fd: int) -> None:
    """Use the parent's resource tracker, if a task ever needs one."""

    def adopt(module: Any) -> None:
        module._resource_tracker._fd = fd
        module._resource_tracker._use_simple_format = True  # Any version of Python reads it.

    os.set_inheritable(fd, False)
    after_import("multiprocessing.resource_tracker", adopt)


def current_directory() -> bytes:
    """Empty if it has been deleted."""
    try:
        return os.getcwdb()
    except OSError:
        return b""


def enter_directory(path: bytes) -> None:
    try:
        os.chdir(path)
    except OSError:
        import contextlib
        import tempfile

        # It has been deleted. Relative paths must then fail, and not lead somewhere else.
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory() as empty:
            os.chdir(empty)


def on_crash_dump(*, all_threads: bool) -> None:
    """Choose the threads that a crash dumps, unless a task has turned dumps off."""
    if faulthandler.is_enabled():
        faulthandler.enable(_dump_file, all_threads)


def _mask(how: int) -> None:
    signal.pthread_sigmask(how, PARENT_SIGNALS)
