"""Opens a pool of two, runs one task and exits. With the argument `metrics`, they are on."""

import asyncio
import sys

from glasspool import Pool


def square(number):
    return number * number


async def main():
    pool = Pool(size=2, timeout=60)
    if "metrics" in sys.argv:
        from glasspool.telemetry import instrument

        instrument(pool)
    async with pool:
        print(await pool.run(square, 7))


if __name__ == "__main__":
    asyncio.run(main())
