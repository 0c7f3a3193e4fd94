"""Honours the cancel scopes of anyio and trio.

anyio is slow to import, and a program that has imported neither library has no scopes.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
from typing import Any

from .._values.timing import NEVER

_import_anyio = functools.cache(lambda: __import__("anyio"))


def _anyio() -> Any:
    """None if no scope can exist."""
    return _import_anyio() if "anyio" in sys.modules or "trio" in sys.modules else None


def is_cancelled() -> bool:
    anyio = _anyio()
    return bool(anyio and anyio.current_effective_deadline() == -NEVER)


async def raise_if_cancelled() -> None:
    if _anyio():
        from anyio.lowlevel import checkpoint_if_cancelled

        await checkpoint_if_cancelled()


def shield() -> contextlib.AbstractContextManager[object]:
    anyio = _anyio()
    return anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext()


def cancelled_class() -> type[BaseException]:
    anyio = _anyio()
    return anyio.get_cancelled_exc_class() if anyio else asyncio.CancelledError
