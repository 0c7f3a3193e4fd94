"""Which streams and batches the current async task is working for.

The pool needs this to see that a call, or a close, may be what one of them is waiting for.
"""

from __future__ import annotations

from contextvars import ContextVar

# The ids of the streams in whose blocks, and the batches in whose sources, this async task is or
# was started.
inside: ContextVar[frozenset[int]] = ContextVar("glasspool_inside", default=frozenset())


def enter(owner: int) -> None:
    inside.set(inside.get() | {owner})


def leave(owner: int) -> None:
    inside.set(inside.get() - {owner})
