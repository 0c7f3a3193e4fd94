"""Sets up a template or a worker as a process: signals, dumps, forks, output, path, directory."""

from __future__ import annotations

import faulthandler
import os
import sys
import warnings

from .._in_worker import process
from .._platform.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any, NoReturn
else:
    import _signal as signal  # The signal module would import enum.

# The parent decides when a worker ends, so these do nothing to it.
PARENT_SIGNALS = (signal.SIGINT, signal.SIGTERM)
DUMP_SIGNAL = signal.SIGUSR2
_IGNORE_ALL = "ignore", None, Warning, None, 0

_dump_file = -1
_disconnect: Callable[[], object] = bool


def set_up(tracker: int) -> None:
    """Call once in each interpreter. A worker that is forked from a template inherits all this."""
    process.is_worker = True
    _share_tracker(tracker)
    # A handler, not SIG_IGN, which commands that tasks launch would inherit.
    for number in PARENT_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)  # C code may not retry after EINTR.
    # If the parent ignores it, every command that a task runs would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _mask(signal.SIG_UNBLOCK)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)

    def become_ordinary() -> None:
        if process.is_worker:
            process.is_worker = False
            faulthandler.disable()
            faulthandler.unregister(DUMP_SIGNAL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _disconnect()
        _mask(signal.SIG_UNBLOCK)

    # Blocked across the fork, or a child terminated at once would ignore the signal.
    os.register_at_fork(
        before=lambda: _mask(signal.SIG_BLOCK),
        after_in_parent=lambda: _mask(signal.SIG_UNBLOCK),
        after_in_child=become_ordinary,
    )


def attach(dump_file: int, disconnect: Callable[[], object]) -> None:
    """Say where stacks go, and how a fork gives up the pool's descriptors."""
    global _dump_file, _disconnect
    templates_file, _dump_file, _disconnect = _dump_file, dump_file, disconnect
    if templates_file < 0 or faulthandler.is_enabled():  # A preloaded module may turn it off.
        faulthandler.enable(dump_file)
    faulthandler.register(DUMP_SIGNAL, dump_file)
    if templates_file >= 0:
        os.close(templates_file)


class ForkAsWorker:
    """In this block a fork keeps all that `set_up` did. Any other becomes an ordinary process."""

    def __enter__(self) -> None:
        process.is_worker = False
        # Python warns of a fork beside native threads, such as those that OpenBLAS starts.
        warnings.filters.insert(0, _IGNORE_ALL)  # type: ignore[attr-defined]

    def __exit__(self, *_: object) -> None:
        process.is_worker = True
        warnings.filters.remove(_IGNORE_ALL)  # type: ignore[attr-defined]


def run_instead(argv: list[str]) -> NoReturn:
    _mask(signal.SIG_BLOCK)  # Until the new interpreter has called `set_up`.
    try:
        os.execv(argv[0], argv)
    except OSError as error:
        print(f"A worker could not run {argv[0]}: {error}", file=sys.stderr, flush=True)
    os._exit(1)


def adopt_path(entries: list[str]) -> None:
    """Take the parent's path. Our own entries go where it has an empty one, or last."""
    split = entries.index("") if "" in entries else len(entries)
    sys.path[:] = dict.fromkeys(entries[:split] + sys.path + entries[split + 1 :])


def _share_tracker(fd: int) -> None:
    """Use the parent's resource tracker, if a task ever needs one."""

    def adopt(module: Any) -> None:
        module._resource_tracker._fd = fd
        module._resource_tracker._use_simple_format = True  # Any version of Python reads it.
        if hasattr(module, "_fork_intent"):  # Newer versions would close it in a template's forks.
            module._fork_intent.preserve_fd = True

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
