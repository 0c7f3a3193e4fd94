"""One global is a view of another, and a task writes through it."""

# Unguarded, a known limit: arrays that share memory become separate copies.

from concurrent.futures import ProcessPoolExecutor

import numpy as np

grid = np.zeros((4, 4))
interior = grid[1:-1, 1:-1]


def heat(amount):
    interior[:] = amount
    return float(grid.sum())


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(heat, [1, 2])))
