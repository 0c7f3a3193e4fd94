"""The everyday values that the pools send, and the tasks that need their libraries."""

import operator
from dataclasses import dataclass

import numpy
import pandas
import polars
import pyarrow
import pydantic
from PIL import Image

from . import work


@dataclass
class Item:
    id: int
    name: str
    price: float
    tags: list[str]


class ItemModel(pydantic.BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]


def records(count, kind=dict):
    return [
        kind(id=n, name=f"item {n}", price=n / 2, tags=["new", f"shelf {n % 50}"])
        for n in range(count)
    ]


def columns(rows):
    numbers = numpy.arange(rows)
    return {"id": numbers, "price": numbers / 2, "name": [f"item {n}" for n in range(rows)]}


def text(words, length):
    return (words * (length // len(words) + 1))[:length]


# By name: what makes the value from a size, and the sizes to measure.
VALUES = {
    "ASCII text, {:,} characters": (lambda n: text("a quick fox ", n), (200_000, 5_000_000)),
    "Cyrillic text, {:,} characters": (lambda n: text("быстрая лиса ", n), (200_000, 2_000_000)),
    "{:,} dicts": (records, (20, 1000, 20_000)),
    "{:,} dataclasses": (lambda n: records(n, Item), (20, 1000, 20_000)),
    "{:,} pydantic models": (lambda n: records(n, ItemModel), (20, 1000, 10_000)),
    "pandas, {:,} rows": (lambda n: pandas.DataFrame(columns(n)), (100, 10_000, 300_000)),
    "polars, {:,} rows": (lambda n: polars.DataFrame(columns(n)), (100, 300_000)),
    "Arrow, {:,} rows": (lambda n: pyarrow.table(columns(n)), (100, 300_000)),
    "Pillow image, {0} by {0}": (lambda n: Image.new("RGB", (n, n), "teal"), (64, 1500)),
    "{} arrays of 16 KiB": (lambda n: [numpy.arange(2048.0) + i for i in range(n)], (500,)),
}


def same(received, sent):
    if isinstance(sent, list) and isinstance(sent[0], numpy.ndarray):
        return numpy.array_equal(received, sent)
    return getattr(type(sent), "equals", operator.eq)(received, sent)


def pid_after(seconds):
    """Defined here, so that a worker that runs it has imported the libraries."""
    return work.pid_after(seconds)


async def echo_async(value):
    return value


def repeat(value, count):
    for _ in range(count):
        yield value


def repeat_into(queue, orders):
    for value, count in iter(orders.get, None):
        for _ in range(count):
            queue.put(value)
