"""Initializers and tasks for the tests of restart, resize, broadcast and env."""

import os

from glasspool import worker_state

from .tasks import hold

DEVICE_AT_IMPORT = os.environ.get("EXAMPLE_DEVICE")


def load(model, gate=None, permits=None):
    """With `permits`, a folder, each start uses up one file of it, and fails if none is left."""
    if gate is not None:
        hold(gate)
    if permits is not None:
        os.remove(os.path.join(permits, os.listdir(permits)[0]))
    if model == "bad":
        raise LookupError("the model is missing")
    return model


def hold_and_report(gate, report=worker_state):
    hold(gate)
    return report()


def device():
    return DEVICE_AT_IMPORT


async def from_each_worker(calls, report=worker_state):
    """Keeps all the workers busy at once, so that each answers once."""
    held = [await calls.hold(hold_and_report, report) for _ in range(calls.pool.size)]
    for call in held:
        call.gate.open()
    return [await call for call in held]
