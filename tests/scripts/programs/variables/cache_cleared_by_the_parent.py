"""The parent changes a setting and clears the cache that depends on it."""

# Fork and spawn are both wrong: they keep the first value.

import functools
from concurrent.futures import ProcessPoolExecutor

RATE = 2


@functools.cache
def rate():
    return RATE


def price(x):
    return x * rate()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(price, 10).result())
        RATE = 3
        rate.cache_clear()
        print(executor.submit(price, 10).result())
