"""What the parts of telemetry have in common."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from ..hooks import Hook

# Task names past this many share the name OTHER, so that memory and series are bounded.
MAX_TASK_NAMES = 100
OTHER = "other"


class Shared:
    """The state of one instrumented pool. Its hooks keep it alive."""

    def __init__(self) -> None:
        # Each hook and the function that detaches it, by its registry or its name.
        self.hooks: dict[object, tuple[Hook, Callable[[], None]]] = {}
        self.handles: Counter[object] = Counter()  # How many handles use each of those.
        self.spans: dict[int, Any] = {}  # By task id. Metrics take their exemplars from them.
        self.dropped = {"spans": 0, "logs": 0}


def labels_text(labels: Mapping[str, str]) -> str:
    """Quoted and escaped, so that a label cannot pass for another, or start a line of a log."""
    return ", ".join(f"{n if n.isidentifier() else repr(n)}={v!r}" for n, v in labels.items())


def check_pool(pool: object) -> None:
    if not hasattr(pool, "attach"):
        raise TypeError(f"Expected a glasspool Pool or Executor, not {type(pool).__name__}")


async def answer_non_http(scope: Any, receive: Any, send: Any) -> None:
    """For an ASGI application that serves only HTTP."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "lifespan":
        # Hypercorn on trio crashes if the application returns without replying.
        for step in ("startup", "shutdown"):
            await receive()
            await send({"type": f"lifespan.{step}.complete"})
