"""Lambdas and closures, which the standard pool refuses, beside partials, which it takes."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from operator import mul

OFFSET = 0


def power(base, exponent):
    return base**exponent + OFFSET


cube = partial(power, exponent=3)


def main():
    global OFFSET
    OFFSET = 1
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(cube, range(3))))
        print(executor.submit(reduce, mul, [2, 3, 4]).result())
        for factor in (2, 3):
            print(list(executor.map(lambda x: cube(x) * factor, range(3))))


if __name__ == "__main__":
    main()
