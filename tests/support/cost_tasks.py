"""Tasks whose cost is known."""

import asyncio
import os
import signal
import threading
import time

import glasspool

MB = 1 << 20


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def spend(seconds=0.0, megabytes=0, then="return"):
    """Frees the memory again, and reports progress once it has spent all."""
    data = b"x" * (megabytes * MB)
    del data
    burn(seconds)
    if then == "return":
        return
    if then == "raise":
        raise ValueError("spent")
    if then == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    glasspool.report_progress(1)
    if then == "hold the GIL":
        sum(range(1 << 60))
    while not glasspool.cancelled():
        time.sleep(0.005)


def spend_when_told(go, seconds):
    while not go.exists():
        time.sleep(0.005)
    spend(seconds, then="wait")


def use_uvloop():
    import uvloop

    asyncio.new_event_loop = uvloop.new_event_loop


async def name_of_loop():
    return type(asyncio.get_running_loop()).__module__


def spend_on_batch(items):
    spend(*items[0])
    return items


def burn_in_thread(seconds):
    thread = threading.Thread(target=burn, args=(seconds,))
    thread.start()
    thread.join()


_neighbour_ended = threading.Event()
_waiter_began = threading.Event()


def wait_for_neighbour():
    _waiter_began.set()
    _neighbour_ended.wait()


def beside(fn, *args):
    _waiter_began.wait()
    fn(*args)
    _neighbour_ended.set()


async def wait_for_neighbour_async():
    _waiter_began.set()
    while not _neighbour_ended.is_set():
        await asyncio.sleep(0.02)


async def burn_in_subtasks(seconds):
    async def half():
        await asyncio.sleep(0)
        burn(seconds / 2)

    while not _waiter_began.is_set():
        await asyncio.sleep(0.005)
    await asyncio.gather(half(), half())
    burn(seconds)
    _neighbour_ended.set()


def leave_a_thread(go, done):
    def run():
        while not go.exists():
            time.sleep(0.005)
        spend(0.15, 80)
        done.touch()

    threading.Thread(target=run).start()
