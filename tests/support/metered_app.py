"""An ASGI and a WSGI application whose pools are built and instrumented at import."""

import os

from glasspool import Executor, Pool
from glasspool.telemetry import instrument, metrics_app, metrics_wsgi_app
from support import tasks

pool = Pool(size=1, max_queue=4)
executor = Executor(1, max_queue=4)
instrument(pool)
instrument(executor)
asgi_metrics, wsgi_metrics = metrics_app(), metrics_wsgi_app()


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        async with pool:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
    elif scope["path"] == "/metrics":
        await asgi_metrics(scope, receive, send)
    else:
        pid = await pool.run(tasks.echo, os.getpid())
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % pid})


def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/metrics":
        return wsgi_metrics(environ, start_response)
    pid = executor.run(tasks.echo, os.getpid())
    start_response("200 OK", [])
    return [b"%d" % pid]


def post_worker_init(worker):
    """This module is also gunicorn's configuration."""
    executor.ready()
