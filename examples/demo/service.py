"""The web service. It also runs alone: `uvicorn examples.demo.service:app`."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from glasspool import Pool
from glasspool.asgi import PoolMiddleware, get_pool
from glasspool.telemetry import instrument, live_app, metrics_app

from .tasks import BadPicture
from .uploads import read_upload, upload_schema

MAX_PICTURE_BYTES = 20 * 2**20
MAX_PASSWORD_BYTES = 1024

if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT"):
    provider = TracerProvider(resource=Resource.create({"service.name": "glasspool-demo"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=2)))
    trace.set_tracer_provider(provider)

pool = Pool(
    "examples.demo.tasks",
    name="demo",
    size=4,
    timeout=5,
    max_queue=32,
    max_queue_wait=2,
    memory_limit=2**30,
)
instrument(pool)

# Scrapes and the live page's requests would bury the traces of real work.
app = FastAPI(title="glasspool demo", telemetry={"exclude": lambda s: s.get("method") != "POST"})
app.add_middleware(PoolMiddleware, pool=pool)

Workers = Annotated[Pool, Depends(get_pool)]


class PngResponse(Response):
    media_type = "image/png"


@app.post("/thumbnail", response_class=PngResponse, openapi_extra=upload_schema("picture"))
async def thumbnail(
    request: Request, pool: Workers, size: Annotated[int, Query(ge=1, le=1024)] = 256
) -> Response:
    picture = await read_upload(request, MAX_PICTURE_BYTES)
    try:
        return PngResponse(await pool.run("thumbnail", picture, size))
    except BadPicture as error:
        raise HTTPException(error.status, str(error)) from None


@app.post("/hash", openapi_extra=upload_schema("password"))
async def hash_password(request: Request, pool: Workers) -> dict[str, str]:
    password = await read_upload(request, MAX_PASSWORD_BYTES)
    return {"hash": await pool.run("hash_password", password, timeout=20)}


@app.post("/hang")
async def hang(pool: Workers) -> None:
    await pool.run("hang", timeout=2)


@app.post("/crash")
async def crash(pool: Workers) -> None:
    await pool.run("crash")


@app.get("/health")
async def health(response: Response) -> dict[str, int]:
    stats = pool.stats()
    if stats.dead == stats.size:
        response.status_code = 503
    return {"ready": stats.ready, "busy": stats.busy, "queued": stats.queued}


app.add_route("/metrics", metrics_app())  # type: ignore[arg-type]
app.mount("/", live_app(pool))
