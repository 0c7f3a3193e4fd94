"""Opens a pool of two, runs one task and exits. The argument is the start method."""

import asyncio
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor


def square(number):
    return number * number


async def main():
    with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[1])) as pool:
        print(await asyncio.wrap_future(pool.submit(square, 7)))


if __name__ == "__main__":
    asyncio.run(main())
