"""The server's side, which knows the model's functions by name."""

from typing import TYPE_CHECKING, Annotated

from fastapi import FastAPI, Query

from glasspool import Pool
from glasspool.asgi import PoolMiddleware

# A type checker sees the function, and checks each call. At run time it is only a name.
if TYPE_CHECKING:
    from .model import suggest
else:
    suggest = "suggest"

pool = Pool(
    "examples.model_service.model",
    size=2,
    initializer="load",
    timeout=5,
    max_queue=32,
    kill_on_cancel=False,  # A cancelled request is not worth loading the model again.
)
app = FastAPI()
app.add_middleware(PoolMiddleware, pool=pool)


@app.get("/suggest")
async def suggestions(name: Annotated[str, Query(max_length=100)]) -> list[str]:
    return await pool.run(suggest, name, 3)
