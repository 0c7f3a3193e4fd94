"""An accessor is registered at the top."""

# Unguarded, it fails with: money | __main__

from concurrent.futures import ProcessPoolExecutor

import pandas as pd


@pd.api.extensions.register_dataframe_accessor("money")
class Money:
    def __init__(self, frame):
        self.frame = frame

    def total(self):
        return int((self.frame.price * self.frame.quantity).sum())


def revenue(frame):
    return frame.money.total()


if __name__ == "__main__":
    sales = pd.DataFrame({"shop": list("aab"), "price": [2, 3, 5], "quantity": [1, 2, 3]})
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(revenue, [group for _, group in sales.groupby("shop")])))
