"""The private parts of prometheus-client's metrics and registries that telemetry uses.

`tests/telemetry/test_private_apis.py` names each one.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Histogram, Summary, values
from prometheus_client.utils import floatToGoString

KINDS: dict[str, Any] = {"counter": Counter, "histogram": Histogram, "summary": Summary}


class Definition(NamedTuple):
    kind: str
    name: str  # A counter's has no `_total`.
    label_names: tuple[str, ...]
    help: str
    bounds: tuple[float, ...]  # A histogram's, the last of which is infinite.

    def agrees_with(self, other: "Definition | None") -> bool:
        """Whether they differ at most in their help text."""
        return other is not None and (self == other or self._replace(help=other.help) == other)


def definition_of(metric: Any) -> Definition | None:
    """None unless it is a counter, histogram or summary."""
    for kind, cls in KINDS.items():
        if isinstance(metric, cls):
            names = tuple(map(_text, metric._labelnames))
            name, text = _text(metric._name), _text(metric._documentation)
            return Definition(kind, name, names, text, bounds_of(metric))
    return None


def bounds_of(metric: Any) -> tuple[float, ...]:
    return tuple(metric._upper_bounds) if isinstance(metric, Histogram) else ()


def label_values_of(series: Any) -> tuple[str, ...]:
    return tuple(map(_text, series._labelvalues))


def _text(value: object) -> str:
    """Exactly a `str`, since another process may be unable to import a subclass."""
    return str.__str__(value if isinstance(value, str) else str(value))


def numbers_of(series: Any) -> list[Any]:
    """What holds a series' numbers: first its sum, then any counts. Each has `inc` and `get`."""
    if isinstance(series, Counter):
        return [series._value]
    return [series._sum, *(series._buckets if isinstance(series, Histogram) else [series._count])]


def registered(registry: CollectorRegistry, name: str) -> Any:
    """The collector that has this name, or None."""
    return registry._names_to_collectors.get(name)


def keeps_numbers_in_files() -> bool:
    """prometheus-client decides this when it is imported."""
    return values.ValueClass is not values.MutexValue


def watch_sums(watcher_for: Callable[[Any], Callable[[float], None] | None]) -> None:
    """From now on, pass what is added to the sum of any series to `watcher_for(series)`.

    This changes the holder of the sum, and not `Counter.inc`, since a preloaded module may have
    kept that method already. A holder does not know its series, but the series is its caller.
    """
    holder_class: Any = values.MutexValue
    inc = holder_class.inc
    watchers: WeakKeyDictionary[Any, Callable[[float], None] | None] = WeakKeyDictionary()

    def inc_and_tell(holder: Any, amount: float) -> None:
        inc(holder, amount)
        try:
            watcher = watchers[holder]
        except KeyError:
            series = sys._getframe(1).f_locals.get("self")
            is_sum = definition_of(series) is not None and numbers_of(series)[0] is holder
            watcher = watchers[holder] = watcher_for(series) if is_sum else None
        if watcher is not None:
            watcher(amount)

    holder_class.inc = inc_and_tell


def file_writer(owner: Callable[[], str]) -> Callable[[Definition, tuple[str, ...]], list[Any]]:
    """For multi-process mode: gives a series' `numbers_of`, kept in files named after `owner()`."""
    holder_class = values.MultiProcessValue(owner)  # type: ignore[no-untyped-call]

    def numbers(metric: Definition, labels: tuple[str, ...]) -> list[Any]:
        def holder(suffix: str, **more: str) -> Any:
            names, texts = (*metric.label_names, *more), (*labels, *more.values())
            sample = metric.name + suffix
            return holder_class(metric.kind, metric.name, sample, names, texts, metric.help)

        if metric.kind == "counter":
            return [holder("_total")]
        bounds = [floatToGoString(bound) for bound in metric.bounds]  # type: ignore[no-untyped-call]
        counts = [holder("_bucket", le=bound) for bound in bounds] or [holder("_count")]
        return [holder("_sum"), *counts]

    return numbers
