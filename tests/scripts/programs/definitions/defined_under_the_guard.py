"""The task, its helper, its class and an import are all under the guard."""

from concurrent.futures import ProcessPoolExecutor

BASE = 10

if __name__ == "__main__":
    import math
    from collections import namedtuple

    Result = namedtuple("Result", "n digits")

    def digits(n):
        return int(math.log(n, BASE)) + 1

    def describe(n):
        return Result(n, digits(n))

    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(describe, [7, 4242])))
