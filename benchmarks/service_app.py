"""A web service that hashes in the pool that the variable `POOL` names."""

import contextlib
import os

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from . import work
from .pools import PEERS, Glasspool, running

POOLS = {pool.name: pool for pool in (Glasspool, *PEERS)}


@contextlib.asynccontextmanager
async def lifespan(app):
    name = os.environ["POOL"]
    async with running([POOLS[name]]) as pools:
        yield {"pool": pools[name]}


async def hashed(request):
    digest = await request.state.pool.run(work.hash_password, request.path_params["rounds"])
    return PlainTextResponse(digest.hex())


def application():
    return Starlette(routes=[Route("/hash/{rounds:int}", hashed)], lifespan=lifespan)
