"""An option swaps a helper and patches a method before the pool starts."""

from concurrent.futures import ProcessPoolExecutor


def distance(a, b):
    return abs(a - b)


def squared_distance(a, b):
    return (a - b) ** 2


class Scorer:
    def weight(self):
        return 1


def score(x):
    return distance(x, 10) * Scorer().weight()


if __name__ == "__main__":
    distance = squared_distance
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(score, 7).result())
    Scorer.weight = lambda self: 100
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(score, 7).result())
