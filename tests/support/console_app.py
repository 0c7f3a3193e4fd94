"""A program with one long task, as an ASGI application or, when it is run, as a script."""

import asyncio
import contextlib
import sys
import time

import glasspool
from glasspool.telemetry import instrument

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\r[blink]\u202e"


def crunch():
    glasspool.report_progress(3, 10)
    while True:
        time.sleep(0.01)  # The slow line.
        glasspool.check_cancelled()


async def run_until_aborted(pool):
    with glasspool.labels(tenant="acme"), contextlib.suppress(glasspool.TaskAbortedError):
        await pool.run(crunch)
    print("The caller saw the abort", flush=True)


async def app(scope, receive, send):
    async with glasspool.Pool(size=1, name="web") as pool:
        instrument(pool, console=True)
        await receive()
        running = asyncio.create_task(run_until_aborted(pool))
        await send({"type": "lifespan.startup.complete"})
        await receive()
        running.cancel()
    await send({"type": "lifespan.shutdown.complete"})


if __name__ == "__main__":
    name, task = sys.argv[1], crunch
    if name == "hostile":

        def task():
            crunch()

        task.__qualname__ = sys.argv[0] = HOSTILE
        task.__code__ = task.__code__.replace(co_name=HOSTILE)
    labels = {HOSTILE: HOSTILE} if name == "hostile" else {"tenant": name}
    with glasspool.Executor(1, name=name) as executor, glasspool.labels(**labels):
        future = executor.submit(task)
        print(type(future.exception()).__name__)
