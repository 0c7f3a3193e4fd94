"""np.seterr at the top turns a division by zero into an exception."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

np.seterr(divide="raise", invalid="ignore")


def normalise(values):
    return (np.array(values, dtype=float) / sum(values)).tolist()


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for values in ([1, 3], [0, 0], [1, -1]):
            try:
                print(executor.submit(normalise, values).result())
            except FloatingPointError as error:
                print(error)
