"""A large table is built once and read by many small tasks."""

from concurrent.futures import ProcessPoolExecutor

SQUARES = {n: n * n for n in range(50_000)}


def look_up(n):
    return SQUARES[n]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        futures = [executor.submit(look_up, n) for n in range(0, 50_000, 5000)]
        print(sum(future.result() for future in futures), sum(executor.map(look_up, range(500))))
