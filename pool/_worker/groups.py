"""Runs a `batched` function once, on the items of several callers."""

from __future__ import annotations

from types import CoroutineType

from .._errors import SerializationError
from .._in_worker import process
from .._pickling.reducers import Reducers
from .._transport.separate import Unloadable, separate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._in_worker import RunningTask
    from .chunks import Runner


def run_group(runner: Runner, task: RunningTask, fn: Callable[..., Any], chunk: Any) -> object:
    """Returns a result for each item, and reports of failures by position."""
    items, _ = chunk
    values: list[object] = [None] * len(items)
    failures = {at: _unloadable(item) for at, item in enumerate(items) if type(item) is Unloadable}
    places = [at for at in range(len(items)) if at not in failures]
    if not places:
        return values, failures
    try:
        returned = fn([items[at] for at in places])
        if type(returned) is CoroutineType:
            returned = runner.wait(returned, task)
        results = _one_for_each(returned, len(places))
    except BaseException as error:
        if task.cancelled or not process.is_worker:
            raise
        return values, failures | dict.fromkeys(places, runner.report(error))
    for at, result in zip(places, results, strict=True):
        if isinstance(result, BaseException):
            failures[at] = runner.report(result)
            continue
        try:
            values[at] = separate(result, runner.pack(result))
        except Exception as error:
            failures[at] = runner.report(error)
    return values, failures


def _unloadable(item: Unloadable) -> object:
    from .._pickling.exceptions import report_error

    error = SerializationError.about("argument", "unpickled", item.error)
    return report_error(error, Reducers(), from_task=False)


def _one_for_each(returned: Any, count: int) -> list[Any]:
    rule = "A batched function must return a list or array with one result for each item, in order"
    dimensions = getattr(returned, "ndim", None)
    # Iterating over a mapping or a data frame gives its keys.
    gives_keys = hasattr(returned, "keys") and dimensions != 1
    is_sequence = hasattr(returned, "__len__") and hasattr(returned, "__getitem__")
    is_text = isinstance(returned, str | bytes | bytearray)
    if not is_sequence or is_text or gives_keys or dimensions == 0:
        cure = ' For its rows, return `.to_dict("records")`.' if gives_keys and dimensions else ""
        raise TypeError(f"{rule}. It returned a value of type {type(returned).__name__}.{cure}")
    if len(results := list(returned)) != count:
        raise ValueError(f"{rule}. It was given {count} and returned {len(results)}.")
    return results
