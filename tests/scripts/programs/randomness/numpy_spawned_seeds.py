"""Each task gets a child of one SeedSequence, as NumPy advises."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np


def estimate_pi(seed):
    points = np.random.default_rng(seed).random((1000, 2))
    return float(4 * np.mean(np.hypot(*points.T) < 1))


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(estimate_pi, np.random.SeedSequence(7).spawn(3))))
