"""A parameter sweep assigns a global and makes a new pool each time."""

from concurrent.futures import ProcessPoolExecutor

alpha = 1


def loss(x):
    return (x - alpha) ** 2


if __name__ == "__main__":
    for alpha in (2, 1, 3):
        with ProcessPoolExecutor(1) as executor:
            print(alpha, sum(executor.map(loss, range(5))))
