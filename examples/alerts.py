"""Listeners that post to a webhook when tasks are refused or a worker crashes.

    python examples/alerts.py WEBHOOK_URL

Run as a program, it causes a crash and some refusals, to try the webhook.
"""

import argparse
import asyncio
import math
import os
import time

import httpx

from glasspool import Pool
from glasspool.events import Event, WorkerCrash, WorkerRejected


def send_alerts(pool: Pool, client: httpx.AsyncClient, url: str, every: float = 60) -> None:
    """Post at most one alert of each kind in `every` seconds: refusals come in floods."""
    last_sent: dict[str, float] = {}

    async def alert(event: Event, text: str) -> None:
        if time.monotonic() - last_sent.get(event.name, -math.inf) >= every:
            last_sent[event.name] = time.monotonic()
            response = await client.post(url, json={"text": f"Pool {event.pool}: {text}"})
            # Not raise_for_status(): its message, which is logged, holds the secret address.
            if not response.is_success:
                raise RuntimeError(f"The webhook answered {response.status_code}")

    # An async listener runs apart from dispatch, so a slow webhook delays no task.
    @pool.on("worker:rejected")
    async def refused(event: WorkerRejected) -> None:
        await alert(event, f"{event.task} was refused ({event.reason})")

    @pool.on("worker:crash")
    async def crashed(event: WorkerCrash) -> None:
        await alert(event, f"a worker crashed ({event.cause}) in {', '.join(event.tasks) or '-'}")


async def main(url: str) -> None:
    pool = Pool(name="trial", size=1, max_queue=0)
    # The pool closes first, which gives listeners a moment to finish.
    async with httpx.AsyncClient() as client, pool:
        send_alerts(pool, client, url)
        calls = [pool.run(os._exit, 1), *(pool.run(os.getpid) for _ in range(5))]
        await asyncio.gather(*calls, return_exceptions=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Send one alert of each kind.")
    parser.add_argument("webhook_url")
    asyncio.run(main(parser.parse_args().webhook_url))
