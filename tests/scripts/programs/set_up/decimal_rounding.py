"""Money is rounded half up, as set at the top."""

import decimal
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal

decimal.getcontext().rounding = decimal.ROUND_HALF_UP
CENT = Decimal("0.01")


def settle(amount):
    return Decimal(amount).quantize(CENT)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(settle, ["2.665", "0.125", "1.005"])))
