"""The parent updates a global array in place after each round."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor

import numpy as np

X = np.arange(12.0).reshape(6, 2) / 10
y = X @ [2.0, -1.0]
weights = np.zeros(2)
scratch = np.empty(3)


def gradient(rows):
    np.subtract(X[rows] @ weights, y[rows], out=scratch)
    return X[rows].T @ scratch


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for _ in range(3):
            weights -= 0.1 * sum(executor.map(gradient, [slice(0, 3), slice(3, 6)]))
            print(weights.round(6))
