"""Tasks for batches and streams."""

import itertools
import os
import time

from glasspool import register
from support.tasks import Gate, hold, note


@register
def double(item):
    return item * 2


async def double_later(item):
    import asyncio

    await asyncio.sleep(0)
    return item * 2


def act(item):
    """Waits at a gate, raises an exception, crashes, sleeps for a float, or returns the item."""
    if isinstance(item, Gate):
        hold(item)
        return "opened"
    if isinstance(item, BaseException):
        raise item
    if item == "crash":
        os._exit(3)
    if item == "unpicklable":
        import threading

        return threading.Lock()
    if isinstance(item, float):
        time.sleep(item)
    return item


@register
def each(items):
    for item in items:
        yield act(item)


async def each_later(items):
    for item in items:
        yield await double_later(item)


def endless(log, size=0):
    """Notes each item before yielding it, and its own end."""
    try:
        for number in itertools.count():
            note(log, number)
            yield number, bytes(size)
    finally:
        note(log, "closed")


def blocks(count, size):
    for number in range(count):
        yield bytes([number]) * size


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def with_an_unloadable_item():
    yield 1
    yield Unloadable()
    yield from itertools.count()


class FalsyError(Exception):
    def __len__(self):
        return 0


async def yields_then_sleeps():
    import asyncio

    yield 1
    await asyncio.sleep(600)
