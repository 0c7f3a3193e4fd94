"""Runs code on the pool's event loop in a caller's `contextvars` context."""

import sys
import types
from collections.abc import Awaitable, Generator
from contextvars import Context
from typing import Any


@types.coroutine
def await_in(context: Context, work: Awaitable[object]) -> Generator[Any, Any, None]:
    """Run each step of `work` in `context`, which this may change."""
    if library := getattr(sys.modules.get("sniffio"), "current_async_library_cvar", None):
        # A context from another thread's event loop names that loop's library, and anyio trusts it.
        context.run(library.set, None)
    steps = _as_coroutine(work)
    resume: Any = steps.send
    value = None
    while True:
        try:
            request = context.run(resume, value)
        except StopIteration:
            return
        finally:
            value = None  # An exception would be in a cycle with this frame.
        try:
            resume, value = steps.send, (yield request)
        except BaseException as error:
            resume, value = steps.throw, error


async def _as_coroutine(work: Awaitable[object]) -> None:
    await work
