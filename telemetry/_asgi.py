"""What the ASGI applications here do with anything but HTTP."""

from __future__ import annotations

from typing import Any


async def answer_other(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
    elif scope["type"] == "lifespan":
        # Returning in silence would bring down hypercorn on trio.
        for step in ("startup", "shutdown"):
            await receive()
            await send({"type": f"lifespan.{step}.complete"})
