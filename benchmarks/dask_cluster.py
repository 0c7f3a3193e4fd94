"""The pool against `Client.submit`, on one Dask cluster."""

from time import perf_counter

from distributed import Client, LocalCluster

from glasspool.dask import DaskLauncher

from . import work
from .calls import rate, round_trip
from .harness import OURS, check, compare
from .pools import WORKERS, Glasspool, each

SECONDS = 0.2
ROUNDS = 5
BATCH = 200


class Submit:
    name = "Client.submit"

    def __init__(self, client):
        self.client = client

    async def run(self, fn, *args):
        # Or Dask would answer a repeated call from its cache.
        return await self.client.submit(fn, *args, pure=False)


async def throughput(pool):
    return await rate(pool, 64, seconds=SECONDS)


def batch(name, run_all):
    async def measure():
        items = list(range(BATCH))
        start = perf_counter()
        check(await run_all(items) == items, name)
        return BATCH / (perf_counter() - start)

    return measure


async def dask():
    options = {"n_workers": WORKERS, "threads_per_worker": 1, "asynchronous": True}
    async with (
        LocalCluster(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, asynchronous=True) as client,
    ):
        ours = Glasspool(WORKERS, launcher=DaskLauncher(client))
        pools = {pool.name: pool for pool in (ours, Submit(client))}
        batches = {
            OURS: lambda items: ours.pool.map(work.echo, items),
            "Client.map": lambda items: client.gather(client.map(work.echo, items, pure=False)),
        }
        async with ours.pool:
            return [
                await compare(
                    "On Dask: round trip", "µs", each(pools, round_trip, SECONDS), ROUNDS
                ),
                await compare("On Dask: 64 callers", "tasks/s", each(pools, throughput), ROUNDS),
                await compare(
                    f"On Dask: map of {BATCH}",
                    "tasks/s",
                    {name: batch(name, run_all) for name, run_all in batches.items()},
                    ROUNDS,
                ),
            ]
