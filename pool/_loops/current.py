"""Finds the event loop that the caller runs on."""

import asyncio

from .asyncio_loop import AsyncioLoop
from .loop import Loop, in_trio


def current_loop() -> Loop:
    if in_trio():
        from .trio_loop import TrioLoop

        return TrioLoop()
    try:
        return AsyncioLoop(asyncio.get_running_loop())
    except RuntimeError:
        raise RuntimeError(
            "A Pool runs on asyncio or trio. From synchronous code, use glasspool.Executor."
        ) from None
