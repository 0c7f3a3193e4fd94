"""A global frame is cleaned in place under the guard, and queried with a global."""

from concurrent.futures import ProcessPoolExecutor

import pandas as pd

sales = pd.DataFrame({"shop": list("aabb"), "amount": [1, None, 5, 7]})
MINIMUM = 0


def total(shop):
    return float(sales.loc[sales.shop == shop, "taxed"].sum())


def large():
    return len(sales.query("amount > @MINIMUM"))


if __name__ == "__main__":
    sales.fillna({"amount": 2}, inplace=True)
    sales["taxed"] = sales.amount * 1.5
    MINIMUM = 4
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(total, "ab")))
        print(executor.submit(large).result())
