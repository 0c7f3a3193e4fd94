"""Counts primes on a Dask cluster, and stops a task that runs away.

python examples/dask_cluster.py [tcp://scheduler:8786]

With no address it starts a small cluster on this machine.
"""

import asyncio
import math
import sys

from distributed import Client

from glasspool import Pool, TaskTimeoutError
from glasspool.dask import DaskLauncher

LIMIT, STEP = 200_000, 10_000


def count_primes(numbers: range) -> int:
    return sum(n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


def connect(address: str | None) -> Client:
    if address:
        return Client(address, asynchronous=True)
    return Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0", asynchronous=True)


async def main(address: str | None) -> None:
    async with connect(address) as client, Pool(launcher=DaskLauncher(client)) as pool:
        spans = [range(start, start + STEP) for start in range(0, LIMIT, STEP)]
        total = sum(await pool.map(count_primes, spans))
        print(f"{total:,} primes below {LIMIT:,}, counted by {pool.size} workers")
        try:
            await pool.run(count_primes, range(10**12), timeout=0.2)
        except TaskTimeoutError as error:
            print(f"A runaway task was stopped here, and its node lives on:\n{error.stack}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else None))
