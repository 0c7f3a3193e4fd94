"""One endpoint in each framework, with the middleware added in each way."""

from functools import partial
from typing import Annotated

import fastapi
import litestar
import starlette.applications
from litestar.config.compression import CompressionConfig
from litestar.config.cors import CORSConfig
from litestar.middleware import DefineMiddleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from glasspool import Pool
from glasspool.asgi import PoolMiddleware, get_pool

ORIGIN = "https://app.example"


def in_starlette(work, **options):
    async def endpoint(request):
        return JSONResponse(await work(get_pool(request)))

    return starlette.applications.Starlette(routes=[Route("/", endpoint)], **options)


def in_fastapi(work, **options):
    app = fastapi.FastAPI(**options)

    @app.get("/")
    async def endpoint(pool: Annotated[Pool, fastapi.Depends(get_pool)]):
        return await work(pool)

    return app


def in_litestar(work, **options):
    @litestar.get("/")
    async def endpoint(request: litestar.Request) -> object:
        return litestar.Response(await work(get_pool(request)), media_type="application/json")

    return litestar.Litestar([endpoint], logging_config=None, openapi_config=None, **options)


def in_litestar_with_extras(work, **options):
    return in_litestar(
        work,
        cors_config=CORSConfig(allow_origins=[ORIGIN]),
        compression_config=CompressionConfig("gzip", minimum_size=1),
        **options,
    )


def in_a_mounted_app(work, **options):
    return starlette.applications.Starlette(routes=[Mount("", in_fastapi(work, **options))])


def behind_http_middleware(work, make=in_fastapi, **options):
    app = make(work, **options)
    app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
    return app


def wrapped(make):
    return lambda work, pool, **options: PoolMiddleware(make(work, **options), pool=pool)


def added(make):
    def build(work, pool, **options):
        app = make(work, **options)
        app.add_middleware(PoolMiddleware, pool=pool)
        return app

    return build


def listed_in_litestar(work, pool, **options):
    middleware = [DefineMiddleware(PoolMiddleware, pool=pool)]
    return in_litestar(work, middleware=middleware, lifespan=[pool] if pool else [], **options)


SETUPS = {
    "starlette-wrapped": wrapped(in_starlette),
    "starlette-added": added(in_starlette),
    "fastapi-wrapped": wrapped(in_fastapi),
    "fastapi-added": added(in_fastapi),
    "mounted-wrapped": wrapped(in_a_mounted_app),
    "mounted-added": added(in_a_mounted_app),
    "http-middleware-wrapped": wrapped(behind_http_middleware),
    "http-middleware-added": added(behind_http_middleware),
    "mounted-http-middleware": added(partial(behind_http_middleware, make=in_a_mounted_app)),
    "litestar-wrapped": wrapped(in_litestar),
    "litestar-extras-wrapped": wrapped(in_litestar_with_extras),
    "litestar-listed": listed_in_litestar,
}
