"""A global changes while the pool is running, and then changes back."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor

rate = 2


def fee(amount):
    return amount * rate


def total(amounts):
    return sum(fee(amount) for amount in amounts)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for rate in (2, 3, 3.0, True, 1, 2):
            print(rate, executor.submit(total, [1, 2]).result(), executor.submit(fee, 1).result())
