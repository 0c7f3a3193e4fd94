"""The server's side, which knows the model's functions by name."""

import asyncio
import contextlib
import os
import secrets
from typing import TYPE_CHECKING, Annotated

from fastapi import Body, FastAPI, Header, HTTPException, Response

from glasspool import Pool, PoolError, WorkerCrashError, labels
from glasspool.asgi import PoolMiddleware

# A type checker sees the function, and checks each call. At run time it is only a name.
if TYPE_CHECKING:
    from .model import embed_all
else:
    embed_all = "embed_all"

MODEL = os.environ.get("MODEL", "Xenova/all-MiniLM-L6-v2")

pool = Pool(
    "examples.model_service.model",
    size=2,
    initializer="load",
    initargs=(MODEL,),
    start_timeout=300,  # The first start may download the model.
    timeout=10,
    max_queue=256,
    fair_by="tenant",
    kill_on_cancel=False,  # A cancelled request is not worth loading the model again.
)
embed = pool.batched(embed_all, max_size=32)
app = FastAPI()
app.add_middleware(PoolMiddleware, pool=pool)


@app.post("/embed")
async def embedding(
    text: Annotated[str, Body(embed=True, max_length=10_000)],
    # A real service would take the tenant from the caller's credentials.
    tenant: Annotated[str, Header(max_length=100)] = "anonymous",
) -> list[float]:
    with labels(tenant=tenant):
        return await embed(text)


@app.get("/ready")
async def ready() -> Response:
    if not pool.stats().ready:
        # Only work makes the pool try a dead slot again, and an unready server gets no other.
        with contextlib.suppress(PoolError, TimeoutError):
            await asyncio.wait_for(pool.run(os.getpid), 0.5)
    stats = pool.stats()
    return Response(status_code=200 if stats.state == "running" and stats.ready else 503)


@app.post("/reload", status_code=204)
async def reload(
    model: Annotated[str, Body(embed=True)], token: Annotated[str, Header()] = ""
) -> None:
    expected = os.environ.get("RELOAD_TOKEN")
    if not (expected and secrets.compare_digest(token.encode(), expected.encode())):
        raise HTTPException(403, "The token header must match the server's RELOAD_TOKEN.")
    try:
        await pool.restart(initargs=(model,))
    except WorkerCrashError as error:
        raise HTTPException(422, f"The old model still serves. {error}") from None
