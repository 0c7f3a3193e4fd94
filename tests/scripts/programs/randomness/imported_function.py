"""`from random import ...` with no seed."""

from concurrent.futures import ProcessPoolExecutor
from random import gauss, random


def draw(_):
    return random(), gauss(0, 1)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as executor:
        draws = list(executor.map(draw, range(200)))
    print(len({a for a, _ in draws}), len({b for _, b in draws}))
