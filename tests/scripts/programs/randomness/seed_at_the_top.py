"""A seed at the top, and two rounds that each have a pool."""

# Fork and spawn are both wrong: each pool replays one stream.

import random
from concurrent.futures import ProcessPoolExecutor

rng = random.Random(42)


def trial(_):
    return rng.random()


if __name__ == "__main__":
    draws = []
    for _ in range(2):
        with ProcessPoolExecutor(1) as executor:
            draws += executor.map(trial, range(20))
    print(draws[:3])
    print(len(set(draws)))
