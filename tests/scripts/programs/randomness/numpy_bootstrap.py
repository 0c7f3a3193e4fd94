"""A bootstrap draws from a global Generator and from numpy.random's functions."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
from numpy.random import normal

rng = np.random.default_rng()
DATA = np.sqrt(np.arange(200))


def resample(_):
    return rng.choice(DATA, DATA.size).mean(), normal()


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as executor:
        means, noise = zip(*executor.map(resample, range(200)), strict=True)
    print(len(set(means)), len(set(noise)), 0.1 < np.std(means) < 0.4)
