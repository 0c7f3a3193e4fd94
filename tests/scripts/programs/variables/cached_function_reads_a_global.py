"""lru_cache keeps its results in the worker, and new arguments see the new global."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache

SCALE = 2


@lru_cache(maxsize=128)
def scaled(x):
    return x * SCALE


def hits():
    return scaled.cache_info().hits


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(scaled, [1, 1, 1])), executor.submit(hits).result())
        SCALE = 5
        print(executor.submit(scaled, 2).result())
