"""The soak's tasks. Each first appends its serial number to a file, as evidence that it ran.

Workers are started thousands of times, so anything slow to import is imported where it is used.
"""

import os
import time

from glasspool import check_cancelled, register, report_progress, worker_info, worker_state

SERIAL_SIZE = 8
EXIT_CODE = 7
BAD_VERSION, BAD_START = -1, "this version does not start"

_version = None
STEPS = 20


def open_evidence(path, version=0):
    global _version
    if (_version := version) == BAD_VERSION:
        raise LookupError(BAD_START)
    return os.open(path, os.O_WRONLY | os.O_APPEND)


@register
def echo(serial):
    os.write(worker_state(), serial.to_bytes(SERIAL_SIZE, "little"))
    return serial


def spin(serial, seconds):
    end = time.monotonic() + seconds
    echo(serial)
    while time.monotonic() < end:
        check_cancelled()
    return serial


def reverse(serial, payload):
    return echo(serial), payload[::-1]


def fail(serial):
    raise LookupError(echo(serial))


def hang_politely(serial):
    echo(serial)
    while True:
        check_cancelled()
        time.sleep(0.001)


def hang(serial):
    echo(serial)
    time.sleep(3600)


def die(serial):
    echo(serial)
    os._exit(EXIT_CODE)


def introduce(serial, first_dies):
    (die if first_dies and worker_info().index == 0 else echo)(serial)
    return os.getpid(), _version


async def nap(serial):
    import asyncio

    await asyncio.sleep(0)
    return echo(serial)


def report(serial):
    import logging

    from opentelemetry import trace

    with trace.get_tracer("soak").start_as_current_span("inner", attributes={"serial": serial}):
        logging.getLogger("soak.task").warning("running", extra={"serial": serial})
        return echo(serial)


def advance(serial):
    from glasspool import task_info

    for done in range(1, STEPS + 1):
        report_progress(done, serial)
    return echo(serial), task_info().labels


def item(work):
    """One item of a batch: its serial number, and the name of what to do with it."""
    serial, action = work
    return {"echo": echo, "fail": fail, "die": die}[action](serial)


def items(batch):
    """A `batched` function. An item's failure is returned, and so is that item's alone."""
    actions = {
        "echo": echo,
        "fail": lambda serial: LookupError(echo(serial)),
        "linger": lambda serial: spin(serial, 0.001),
        "die": die,
    }
    return [actions[action](serial) for serial, action in batch]


def count(serial, length, padding, fails):
    echo(serial)
    for number in range(length):
        yield serial, number, bytes([number % 256]) * padding
    if fails:
        raise LookupError(serial)
