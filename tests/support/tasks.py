"""Task functions for the pool's tests. Light, since every worker imports it."""

import itertools
import os
import sys
import time

from glasspool import cancelled, check_cancelled, register, worker_state

_numbers = itertools.count()
_kept = []


class Gate:
    """Holds a task until the test opens it, and tells the test when a task has reached it."""

    def __init__(self, folder):
        self.path = os.path.join(folder, f"gate-{next(_numbers)}")

    def open(self):
        touch(self.path)

    def is_open(self):
        return os.path.exists(self.path)

    def reach(self):
        touch(self.path + ".reached")

    def is_reached(self):
        return os.path.exists(self.path + ".reached")


def touch(path):
    open(path, "a").close()


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


@register
def add(a, b):
    return a + b


@register("times")
def multiply(a, b=2):
    return a * b


@register
async def add_later(a, b):
    import asyncio

    await asyncio.sleep(0)
    return a + b


@register
def echo(value=None):
    return value


def fail(kind=ValueError, *args):
    raise kind(*args)


def hold(gate):
    """Ignores requests to stop."""
    gate.reach()
    while not gate.is_open():
        time.sleep(0.002)
    return os.getpid()


async def hold_async(gate, log=None):
    import asyncio

    try:
        gate.reach()
        while not gate.is_open():
            await asyncio.sleep(0.002)
    except asyncio.CancelledError:
        note(log, "cancelled")
        raise
    return os.getpid()


def spin_until_cancelled(gate, log):
    gate.reach()
    while not cancelled():
        pass
    note(log, "cancelled")


def poll_cancel(gate):
    gate.reach()
    while True:
        check_cancelled()
        time.sleep(0.002)


def hold_the_gil(gate):
    import ctypes

    sleep = ctypes.PyDLL(None).sleep
    gate.reach()
    while True:
        sleep(600)


def segfault():
    import ctypes
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def step(log=None, label=None, gate=None, exit_code=None):
    """One name for runs that are tiny, that block, or that crash."""
    if log is not None:
        note(log, label)
    if gate is not None:
        hold(gate)
    if exit_code is not None:
        os._exit(exit_code)
    return label


@register
def load(value="loaded"):
    return value, os.getpid()


async def load_later(value):
    return await add_later(value, value)


def load_and_clean_up(log):
    note(log, "up")
    yield "resource"
    note(log, "down")


def load_unless(path):
    if os.path.exists(path):
        raise LookupError("the model is missing")


def load_only_once(path):
    os.mkdir(path)


def state():
    return worker_state()


def flags():
    return sys.flags.optimize, sys._xoptions.get("example")


def keep(value):
    _kept.append(value)


def kept():
    return _kept


def allocate(nbytes, gate=None):
    block = b"x" * nbytes
    if gate is not None:
        hold(gate)
    return len(block)


class Point:
    def __init__(self, x):
        self.x = x

    def plus(self, y):
        return self.x + y

    def __call__(self, y):
        return self.x * y


class Unpicklable(Exception):
    def __call__(self):
        pass

    def __reduce__(self):
        raise ValueError("will not pickle")


class Unloadable(Unpicklable):
    def __reduce__(self):
        return fail, (ValueError, "will not load")


class HttpError(Exception):
    def __init__(self, status, *, url):
        super().__init__(f"{status} from {url}")
        self.status, self.url = status, url


def throw(make):
    raise make()


def fill(buffer, byte):
    buffer.view[:] = bytes([byte]) * len(buffer)


def unnamed_files():
    """Sizes by inode of this process's files with no name, as shared memory is."""
    import contextlib

    sizes = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            sizes[status.st_ino] = 0 if status.st_nlink else status.st_size
    return sizes


def unnamed_file_bytes():
    return sum(unnamed_files().values())


def owner_pid():
    """Of the pool's process or the Dask node. A worker's own parent is its template."""
    import psutil

    return psutil.Process(os.getppid()).ppid()


def divide_and_look_up(divisor, key):
    first = 1 / divisor
    return first + {1: 1}[key]
