"""Functions of a list, for `batched`."""

import os
import threading
import time

import glasspool

from .tasks import Gate, hold


class FailsToLoad:
    def __reduce__(self):
        return int, ("not a number",)


@glasspool.register
def with_batch(items):
    """Gives each item the whole batch that it came in."""
    return [items] * len(items)


async def with_batch_later(items):
    return with_batch(items)


def obey(items):
    """Holds at each gate, and answers each other item with what calling it returns."""
    return [hold(item) if isinstance(item, Gate) else item() for item in items]


def returns(value, items):
    return value


def stop_when_asked(gates):
    gates[0].reach()
    while True:
        glasspool.check_cancelled()
        time.sleep(0.002)


def lock():
    return threading.Lock()


def crash():
    os._exit(3)


def spin():
    end = time.process_time() + 0.05
    while time.process_time() < end:
        pass


def rows(items):
    import numpy

    return numpy.array([[item, -item] for item in items])
