"""Tasks that say how they spent their time."""

import asyncio
import ctypes
import os
import time

# Unlike CDLL, PyDLL keeps the GIL during a call.
_usleep = ctypes.PyDLL(None).usleep


def in_python(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


# On one line, so that its line number does not show whether it has begun its work.
def in_c(seconds): _usleep(int(seconds * 1e6))  # fmt: skip


def asleep(seconds):
    time.sleep(seconds)


def split():
    """Returns the seconds that each of the three parts really took."""
    spent = {"in_python": 0.0, "in_c": 0.0, "asleep": 0.0}
    for _ in range(2):
        for part, seconds in (in_python, 0.5), (in_c, 0.6), (asleep, 0.5):
            began = time.monotonic()
            part(seconds)
            spent[part.__name__] += time.monotonic() - began
    return spent


async def waits_then_computes(seconds):
    await asyncio.sleep(seconds)
    in_python(seconds)


def computes_then_dies(seconds):
    in_python(seconds)
    os._exit(3)


def holds_the_gil(started, seconds):
    # PyDLL again, so that the file appears only once the GIL is held for good.
    ctypes.PyDLL(None).system(f"touch '{started}'; sleep {seconds}".encode())
