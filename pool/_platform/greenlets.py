"""Programs in which gevent or eventlet has replaced threads with greenlets.

Under gevent the pool's threads are greenlets too, so listeners and callbacks may use the
program's own sockets and locks.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib
import importlib.util
import os
import subprocess
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from .._errors import PoolError

# For each greenlet with a loop of its own: the loop and task to restore at its next switch.
_suspended: dict[object, tuple[asyncio.AbstractEventLoop | None, asyncio.Task[Any] | None]] = {}


def refuse_eventlet() -> None:
    patcher = sys.modules.get("eventlet.patcher")
    if patcher and any(map(patcher.is_monkey_patched, ("os", "thread"))):
        raise PoolError(
            "glasspool cannot run in a program that eventlet has patched, because eventlet makes "
            "reads wait that must not. Use gevent (gunicorn -k gevent) or threads (-k gthread)."
        )


def _gevent_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched(module))


def popen(argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process with no fork of the heap. Waiting for it lets other greenlets run."""
    kind = _unpatched_popen() if _gevent_patched("subprocess") else subprocess.Popen
    if not _gevent_patched("threading"):
        return kind(argv, **options)
    loop = importlib.import_module("gevent").get_hub().loop
    if not loop.default:
        raise RuntimeError("under gevent, a pool must be started from the main thread's greenlets")
    # From here on gevent reaps every child, so only its watcher can learn how this one ended.
    loop.install_sigchld()
    process: Any = kind(argv, **options)
    watcher, ended = loop.child(process.pid), threading.Event()

    def on_exit() -> None:
        process.returncode = os.waitstatus_to_exitcode(watcher.rstatus)
        watcher.close()
        ended.set()

    watcher.start(on_exit)
    process.poll = lambda: process.returncode
    process.wait = lambda: ended.wait() and process.returncode
    return process  # type: ignore[no-any-return]


@functools.cache
def _unpatched_popen() -> type[subprocess.Popen[bytes]]:
    """gevent's Popen calls os.fork(), whose hooks close the descriptors meant for the worker."""
    spec: Any = importlib.util.find_spec("subprocess")
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # gevent's close() takes effect later, and Popen would wait for its own end of a pipe.
    close = sys.modules["gevent.monkey"].get_original("os", "close")
    module.os = types.SimpleNamespace(**{**vars(os), "close": close})
    return module.Popen  # type: ignore[no-any-return]


def new_event_loop() -> asyncio.AbstractEventLoop:
    if _gevent_patched("threading"):
        # Any other loop, such as uvloop's, would block all greenlets while it waits.
        selector = importlib.import_module("gevent.selectors").GeventSelector()
        return asyncio.SelectorEventLoop(selector)
    return asyncio.new_event_loop()


@contextlib.contextmanager
def private_event_loop() -> Iterator[None]:
    """Hide the loop that this greenlet runs from the others.

    asyncio keeps one running loop for each real thread. Without this a second executor could not
    start, and Django would refuse every query as coming from async code.
    """
    if not _gevent_patched("threading"):
        yield
        return
    greenlet = importlib.import_module("greenlet")
    _trace_switches(greenlet)
    me = greenlet.getcurrent()
    _suspended[me] = None, None
    _swap_loop(me)
    try:
        yield
    finally:
        _swap_loop(me)
        del _suspended[me]


@functools.cache
def _trace_switches(greenlet: Any) -> None:
    def on_switch(event: str, pair: tuple[object, object]) -> None:
        for party in pair:
            if party in _suspended:
                _swap_loop(party)
        if previous is not None:
            previous(event, pair)

    previous = greenlet.gettrace()
    greenlet.settrace(on_switch)


def _swap_loop(owner: object) -> None:
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task(loop)
    if loop and task:
        asyncio._leave_task(loop, task)
    (loop, task), _suspended[owner] = _suspended[owner], (loop, task)
    asyncio._set_running_loop(loop)
    if loop and task:
        asyncio._enter_task(loop, task)
