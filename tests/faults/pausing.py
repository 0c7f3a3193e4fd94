"""Tasks for tests of pauses."""

import ctypes
import logging
import time

from faults import tasks

from glasspool import is_worker


def hold_the_gil(seconds):
    ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def wait_holding_the_gil(started, release):
    ctypes.PyDLL(None).system(
        f"echo 1 > '{started}'; until [ -e '{release}' ]; do sleep 0.01; done".encode()
    )


def log_much(started):
    tasks.note(started)
    for number in range(1000):
        logging.getLogger("chatty").warning("row %d", number)
    return "logged"


class FreedIn:
    def __init__(self, seconds):
        self.seconds = seconds

    def __del__(self):
        if is_worker():
            time.sleep(self.seconds)


def _descend(depth):
    return sum(_descend(depth - 1) for _ in range(2)) if depth else 1


def call_and_return(started, release):
    tasks.note(started)
    while not release.exists():
        _descend(8)
    return "done"
