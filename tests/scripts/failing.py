"""Tasks that fail, for comparing a worker's traceback with a local one."""

import functools
import json
import sys
import types


def passed_through(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Order:
    def unit_price(self, total, count):
        label = "prix à l'unité"
        return {"é": label, "a key long enough to move the division past column 64": total / count}


@passed_through
def invoice():
    prices = sorted(
        [0],
        key=lambda count: Order().unit_price(10, count),
    )
    return prices


def chained():
    try:
        json.loads("{")
    except ValueError as error:
        raise KeyError("settings") from error


def grouped():
    try:
        invoice()
    except ZeroDivisionError as error:
        raise ExceptionGroup("invoices", [error]) from None


def without_source():
    exec("\n" * 5000 + "1 / 0", {})


def built_by_hand():
    frame = sys._getframe()
    entry = types.TracebackType(None, frame, -1, 1)
    raise ValueError("from a template").with_traceback(entry)
