"""The precision and a trap are chosen in main()."""

from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal, DivisionByZero, getcontext


def reciprocal(n):
    return 1 / Decimal(n)


def main(digits):
    getcontext().prec = digits
    getcontext().traps[DivisionByZero] = False
    with ProcessPoolExecutor(1) as executor:
        for result in executor.map(reciprocal, [7, 0]):
            print(result)


if __name__ == "__main__":
    main(50)
