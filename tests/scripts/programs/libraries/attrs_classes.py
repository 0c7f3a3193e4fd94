"""attrs classes with validators, converters and a frozen global."""

from concurrent.futures import ProcessPoolExecutor

import attrs


@attrs.frozen
class Limits:
    most: int = attrs.field(default=10, validator=attrs.validators.gt(0))


@attrs.define
class Basket:
    count: int = attrs.field(converter=int)
    notes: list = attrs.Factory(list)

    @count.validator
    def _within_limits(self, attribute, value):
        if value > limits.most:
            raise ValueError(f"{attribute.name} is over {limits.most}")


limits = Limits()


def add_one(basket):
    return attrs.evolve(basket, count=str(basket.count + 1))


if __name__ == "__main__":
    limits = attrs.evolve(limits, most=3)
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(add_one, Basket(1)).result())
        print(repr(executor.submit(add_one, Basket(3)).exception()))
