"""Each worker fills its own cache and counts its hits."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

CACHE = {}
stats = Counter()


def slow_square(n):
    stats["hit" if n in CACHE else "miss"] += 1
    return CACHE.setdefault(n, n * n)


def report():
    return sorted(stats.items()), len(CACHE)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(slow_square, [1, 2, 1, 1, 3, 2])))
        print(executor.submit(report).result())
    print("parent:", report())
