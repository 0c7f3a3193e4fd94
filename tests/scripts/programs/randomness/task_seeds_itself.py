"""Each task seeds the module's generator, or is given a generator."""

import random
from concurrent.futures import ProcessPoolExecutor


def simulate(seed):
    random.seed(seed)
    return random.randrange(10**9)


def sample(rng):
    return rng.randrange(10**9)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as executor:
        print(list(executor.map(simulate, [1, 2, 1])))
        print(list(executor.map(sample, [random.Random(seed) for seed in (1, 2, 1)])))
