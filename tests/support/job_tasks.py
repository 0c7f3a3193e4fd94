"""Tasks that report progress, or look at themselves."""

import asyncio
import os
import time

from glasspool import check_cancelled, register, report_progress, task_info, worker_info

AT_IMPORT = worker_info() if os.environ.get("READ_WORKER_INFO") else None


def at_import():
    return AT_IMPORT


@register("describe")
def describe(_=None):
    return task_info()


async def describe_later():
    await asyncio.sleep(0.01)
    return task_info()


def count_to(total, gate=None):
    """Reports every step at once, and then says nothing more."""
    for done in range(1, total + 1):
        report_progress(done, total)
    while gate and not gate.is_open():
        check_cancelled()
        time.sleep(0.002)


def count_for(seconds):
    done, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        report_progress(done := done + 1)
    return done


def stop_at(slow, gate, item):
    if item == slow:
        count_to(1, gate)
    return item
