"""singledispatch covers the script's own types, with one case added under the guard."""

from concurrent.futures import ProcessPoolExecutor
from functools import singledispatch, singledispatchmethod
from typing import NamedTuple


class Point(NamedTuple):
    x: int
    y: int


@singledispatch
def show(value):
    return "something"


@show.register
def _(value: Point):
    return f"point {value.x},{value.y}"


@show.register
def _(value: list):
    return [show(item) for item in value]


class Sizer:
    @singledispatchmethod
    def size(self, value):
        return 1

    @size.register
    def _(self, value: str):
        return len(value)


def measure(value):
    return Sizer().size(value)


if __name__ == "__main__":
    show.register(int, lambda value: "a number")
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(show, [Point(1, 2), None]).result())
        print(list(executor.map(measure, ["abc", 2.0])))
        print(executor.submit(show, 3).result())
