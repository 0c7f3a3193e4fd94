"""A task assigns a global whose value in the parent could not cross."""

from concurrent.futures import ProcessPoolExecutor

last = None


def remember(n):
    global last
    last = n
    return n


if __name__ == "__main__":
    last = (line for line in ["a generator"])
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(remember, range(3))))
