"""Measures what a leak would use up."""

import contextlib
import gc
import os
import sys
import threading

import psutil

MIB = 1 << 20

# How far each may rise between the end of the warm-up and the end of the run. Idle pools keep
# a few shared-memory segments for a moment, and allocators keep some of what was freed.
SLACK = {
    "descriptors": 16,
    "threads": 0,
    "processes": 0,
    "memory MiB": 32,
    "objects": 10_000,
    "worker descriptors": 6,
    "worker memory MiB": 24,
}


def held():
    """What must be back where it began once every pool has closed."""
    gc.collect()
    me = psutil.Process()
    return {
        "descriptors": me.num_fds(),
        "threads": threading.active_count(),
        "processes": len(me.children()),
    }


def measure(lasting_pids):
    workers = [psutil.Process(pid) for pid in lasting_pids]
    return {
        **held(),
        "memory MiB": psutil.Process().memory_info().rss // MIB,
        "objects": sys.getallocatedblocks(),
        "worker descriptors": max((worker.num_fds() for worker in workers), default=0),
        "worker memory MiB": max((w.memory_info().rss for w in workers), default=0) // MIB,
    }


def growth(before, after, slack=SLACK):
    for what, value in after.items():
        if value > before[what] + slack.get(what, 0):
            yield f"{what} grew from {before[what]} to {value}"


def survivors(ended_pids):
    """Live processes in the sessions of workers that have ended."""
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) in ended_pids and psutil.Process(pid).status() != "zombie":
                found.append(pid)
    return found
