"""A task's argument has methods and a property that read globals set in main()."""

from concurrent.futures import ProcessPoolExecutor

VAT = 0
CURRENCY = "?"


class Item:
    discount = 0

    def __init__(self, net):
        self.net = net

    @property
    def gross(self):
        return self.net * (1 + VAT) - self.discount

    def __str__(self):
        return f"{self.gross} {CURRENCY}"


def main():
    global VAT, CURRENCY
    VAT, CURRENCY, Item.discount = 0.5, "EUR", 1
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(str, [Item(10), Item(20)])))
        print(executor.submit(Item(30).__str__).result())


if __name__ == "__main__":
    main()
