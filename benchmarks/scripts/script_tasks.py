"""A script whose tasks, classes and data are all in `__main__`."""

from dataclasses import dataclass
from functools import partial

PRICES = {f"item-{number}": number * 3 for number in range(100_000)}


@dataclass
class Order:
    item: str
    quantity: int


class Till:
    def __init__(self, fee):
        self.fee = fee

    def charge(self, amount):
        return amount + self.fee


def doubled(order):
    return Order(order.item, order.quantity * 2)


def scale(number, *, factor, offset):
    return number * factor + offset


def price(item):
    return PRICES[item]


if __name__ == "__main__":
    from benchmarks.turns import answer_turns, batch_rate, quickest_round_trip

    order, items = Order("tea", 2), list(PRICES)[::200]
    answer_turns(
        dataclass=lambda pool: quickest_round_trip(pool, doubled, order, doubled(order)),
        method=lambda pool: quickest_round_trip(pool, Till(1).charge, 7, 8),
        partial=lambda pool: quickest_round_trip(pool, partial(scale, factor=3, offset=1), 7, 22),
        large_global=lambda pool: batch_rate(pool, price, items),
    )
