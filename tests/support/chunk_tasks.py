"""Tasks for automatic chunks. An item is a number, or a number and what to do with it."""

import ctypes
import dataclasses
import os
import threading
import time

from glasspool import worker_state
from support.batch_tasks import Unloadable
from support.tasks import Gate, hold

_reused = []


def open_log(path):
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def perform(item):
    """Notes the item's number in the worker's log, as evidence that it ran."""
    number, action = item if type(item) is tuple else (item, "echo")
    os.write(worker_state(), b"%d " % number)
    if isinstance(action, Gate):
        hold(action)
    elif action == "raise":
        raise LookupError(number)
    elif action == "exit":
        os._exit(3)
    elif action == "segfault":
        ctypes.string_at(0)
    elif action == "hang":
        time.sleep(600)
    elif action == "hold the GIL":
        ctypes.PyDLL(None).sleep(600)
    elif action == "slow":
        time.sleep(0.03)
    elif action == "fork" and os.fork():
        os.wait()
    elif action == "unpicklable result":
        return threading.Lock()
    elif action == "unloadable result":
        return Unloadable()
    elif action == "large result":
        return bytes([number % 256]) * 300_000
    elif action == "reused result":
        _reused[:] = [number]
        return _reused
    elif action == "text":
        return str(number)
    return number


async def perform_later(item):
    return perform(item)


def grow(values, _=None):
    values.append(0)
    return len(values)


@dataclasses.dataclass
class Box:
    content: object


def grow_inside(item):
    """Grows the innermost list, and shows the item as it is then."""
    inner = item
    while type(inner) is not bytearray and inner != []:
        inner = vars(inner) if type(inner) is Box else inner
        inner = next(iter(inner.values() if type(inner) is dict else inner))
    inner.append(0)
    return repr(item)


_refilled = {"dict": {}, "list": [], "box": Box(0), "bytes": bytearray(1)}


def refill(shape, number):
    """Returns the same object for each item, or a new one that holds it."""
    _refilled["dict"]["n"] = _refilled["box"].content = number
    _refilled["list"][:] = [number]
    _refilled["bytes"][0] = number % 256
    outer, _, inner = shape.rpartition(" of ")
    value = _refilled[inner]
    return {"": value, "tuple": (1, value), "dict": {"a": value}, "box": Box(value)}[outer]


def nap(seconds):
    if seconds:
        time.sleep(seconds)
    return seconds


def plus(a, b):
    return a + b
