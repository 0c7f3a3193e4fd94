"""A recursive solution with a raised limit and a memo."""

import sys
from concurrent.futures import ProcessPoolExecutor

sys.setrecursionlimit(20_000)
memo = {0: 0}


def triangle(n):
    if n not in memo:
        memo[n] = n + triangle(n - 1)
    return memo[n]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(triangle, [5000, 9000])))
    print("the parent's memo has", len(memo))
