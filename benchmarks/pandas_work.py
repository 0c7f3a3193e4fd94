"""Tasks of a module that imports pandas at its top, as an application's would."""

import itertools

import pandas

from . import work

_calls = itertools.count()


def total(number):
    return int(pandas.Series([number - 1, 1]).sum())


def total_in_new_worker(number):
    """Gives no result in a worker that has run it before."""
    return total(number) if next(_calls) == 0 else None


def pid_after(seconds):
    total(7)
    return work.pid_after(seconds)
