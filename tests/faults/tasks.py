"""Tasks that misbehave. Workers import this, so it stays light."""

import os
import sys
import time

import glasspool


class Named:
    """Runs any task under a name of its own, by which the pool measures run times."""

    def __init__(self, name):
        self.__qualname__ = name

    def __call__(self, fn, *args):
        return fn(*args)


def echo(value):
    return value


def nap(seconds, value=None):
    time.sleep(seconds)
    return value


def fail(error):
    raise error


def note(path, text=None):
    with open(path, "a") as file:
        file.write(f"{os.getpid() if text is None else text}\n")


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.002)


def hold(started, release=None):
    """Ignores every request to stop."""
    note(started)
    wait_for(release or f"{started}.never")
    return os.getpid()


def polite(started, release=None):
    note(started)
    while not (release and os.path.exists(release)):
        glasspool.check_cancelled()
        time.sleep(0.002)
    return os.getpid()


def watch_own_flag(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end and not glasspool.cancelled():
        time.sleep(0.005)
    return glasspool.cancelled(), os.getpid()


def swallow_everything():
    while True:
        try:  # noqa: SIM105
            time.sleep(60)  # swallowing
        except BaseException:
            pass


def backtrack(started=None):
    import re

    pattern = re.compile(r"(a+)+$")
    if started:
        note(started)
    pattern.match("a" * 64 + "b")  # backtracking


def deadlock():
    import threading

    lock = threading.Lock()
    lock.acquire()
    lock.acquire()  # deadlocked


async def swallow_cancellation():
    import asyncio

    while True:
        try:  # noqa: SIM105
            await asyncio.sleep(60)  # swallowing
        except BaseException:
            pass


async def block_the_loop():
    time.sleep(60)  # blocking


def without_core_file():
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def segfault():
    import ctypes

    without_core_file()
    ctypes.string_at(0)  # faulting


def abort():
    without_core_file()
    os.abort()  # faulting


def abort_after(started, release):
    hold(started, release)
    abort()


def abort_at_next_thread(started):
    """Crash when the next thread has been made, and before it has begun."""
    without_core_file()
    # That thread inherits the main one's low priority, and has to wait for this one's core.
    core = {min(os.sched_getaffinity(0))}
    os.sched_setaffinity(0, core)
    os.sched_setaffinity(os.getpid(), core)
    os.sched_setscheduler(os.getpid(), os.SCHED_IDLE, os.sched_param(0))
    threads = os.listdir("/proc/self/task")
    note(started)
    while os.listdir("/proc/self/task") == threads:
        pass
    os.abort()  # faulting


def note_and_sleep(path):
    note(path)
    time.sleep(600)


def signal_self(number):
    import signal

    # From any thread but the main one, os.kill can return before the signal has its effect.
    signal.raise_signal(number)


def die_soon(seconds, size):
    """Dies at some point while its result is on the way."""
    import signal

    result = b"r" * size
    signal.setitimer(signal.ITIMER_REAL, seconds)
    return result


class Fatal:
    """Ends the worker that pickles it."""

    def __reduce__(self):
        os._exit(9)


def fatal_result(size):
    return [bytes(size), Fatal()]


class LoadsAs:
    """Unpickling it calls `fn`."""

    def __init__(self, fn, *args):
        self.call = fn, args

    def __reduce__(self):
        return self.call

    def __call__(self):
        raise AssertionError("it was never unpickled")


class Awkward(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def raise_awkward():
    try:
        {}["key"]
    except KeyError as error:
        raise Awkward(7, reason="odd") from error


def raise_unpicklable():
    import threading

    raise ValueError(threading.Lock())


def start_unless(blocker, log=None):
    if log:
        note(log)
    if os.path.exists(blocker):
        raise ConnectionError("the model server is down")


def launch(started, then, *args, **options):
    import subprocess

    command = subprocess.Popen(["sleep", "60"], **options)
    launch.kept = command
    note(started, command.pid)
    return then(*args)


def launch_own_group(started, then, *args):
    return launch(started, then, *args, process_group=0)


def fork_a_sleeper(started, then, *args):
    """By the C library's fork, so that the child keeps every one of the worker's pipes open."""
    import ctypes

    libc = ctypes.PyDLL(None)
    if not (pid := libc.fork()):
        libc.setsid()
        libc.sleep(60)
        libc._exit(0)
    note(started, pid)
    return then(*args)


def write_everywhere(size):
    for fd, byte in ((1, b"o"), (2, b"e")):
        with open(fd, "wb", closefd=False) as file:
            file.write(byte * size)
    print("unfinished line", end="")
    return sys.stdin.read(), os.read(0, 1)


def leave_a_thread():
    import threading

    threading.Thread(target=time.sleep, args=(60,), daemon=False).start()


def leave_a_thread_holding_the_gil(release, started):
    import ctypes
    import threading

    def later():
        wait_for(release)
        # One C call makes the note and then waits, so the GIL is held by the time that it is seen.
        ctypes.PyDLL(None).system(f"echo {os.getpid()} > '{started}'; sleep 600".encode())

    threading.Thread(target=later, daemon=True).start()


class SlowToFree:
    def __del__(self):
        time.sleep(600)  # blocking for good


class SlowToPrint(Exception):
    def __str__(self):
        time.sleep(600)  # blocking for good


def raise_beside_a_finalizer():
    _local = SlowToFree()
    raise ValueError


def raise_slow_to_print():
    raise SlowToPrint


def allocate(most=600 << 20):
    """Stops short of harming the machine, should the limit fail."""
    kept = []
    while len(kept) << 20 < most:
        kept.append(b"x" * (1 << 20))
        time.sleep(0.001)
    time.sleep(60)


def allocate_later(release):
    import threading

    threading.Thread(target=lambda: (wait_for(release), allocate()), daemon=True).start()


def filled(byte, size):
    return bytearray([byte]) * size


async def filled_async(byte, size):
    return filled(byte, size)


def raise_holding(size):
    held = filled(1, size)
    raise ValueError(len(held))


async def raise_holding_async(size):
    raise_holding(size)


def open_files():
    found = []
    for fd in range(3, 256):
        try:
            status = os.fstat(fd)
        except OSError:
            continue
        found.append((status.st_dev, status.st_ino))
    return found


def slow_down_import(name, seconds):
    import sys

    assert name not in sys.modules
    sys.addaudithook(
        lambda event, args: event == "import" and args[0] == name and time.sleep(seconds)
    )
