"""Where the parent keeps its tasks' metrics: in registries, or in files in multi-process mode."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from bisect import bisect_left
from collections.abc import Iterable
from math import isnan
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry

from .._prometheus import KINDS, Definition, definition_of, file_writer, numbers_of, registered

Labels = tuple[str, ...]

_lock = threading.RLock()
_stand_ins: weakref.WeakKeyDictionary[CollectorRegistry, _StandIns] = weakref.WeakKeyDictionary()
_definitions: weakref.WeakKeyDictionary[Any, Definition | None] = weakref.WeakKeyDictionary()
_in_files: dict[str, Definition] = {}


def add_to_registries(
    registries: Iterable[CollectorRegistry], metric: Definition, labels: Labels, amount: float
) -> None:
    with _lock:
        # A set, since one metric may be in several registries.
        for target in {_metric_for(registry, metric, labels) for registry in registries}:
            series = _series(target, labels)
            (series.inc if metric.kind == "counter" else series.observe)(amount)


def _metric_for(registry: CollectorRegistry, metric: Definition, labels: Labels) -> Any:
    if (target := _defined_here(registry, metric.name)) is not None:
        if target not in _definitions:
            _definitions[target] = definition_of(target)
        _check(metric, _definitions[target])
        return target
    if registry not in _stand_ins:
        _stand_ins[registry] = _StandIns(registry)
    return _stand_ins[registry].get(metric, labels)


def _defined_here(registry: CollectorRegistry, name: str) -> Any:
    return registered(registry, name) or registered(REGISTRY, name)


def _series(metric: Any, labels: Labels) -> Any:
    return metric.labels(*labels) if labels else metric


def _check(metric: Definition, known: Definition | None) -> None:
    if not metric.agrees_with(known):
        raise ValueError(
            f"A task's {metric.kind} {metric.name!r} is not exported, because this process has a "
            "metric of that name with another type, other labels or other buckets"
        )


class _StandIns:
    """The metrics that only workers define.

    This collector claims no names, so that the parent can still define them later.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = weakref.proxy(registry)
        self._by_name: dict[str, tuple[Definition, Any, set[Labels]]] = {}

    def get(self, metric: Definition, labels: Labels) -> Any:
        if metric.name not in self._by_name:
            options = {"buckets": metric.bounds} if metric.bounds else {}
            arguments = metric.name, metric.help, metric.label_names
            stand_in = KINDS[metric.kind](*arguments, registry=None, **options)
            self._by_name[metric.name] = metric, stand_in, set()
            self._registry.register(self)  # Each time, since test suites empty registries.
        known, stand_in, series = self._by_name[metric.name]
        _check(metric, known)
        series.add(labels)
        return stand_in

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> list[Any]:
        with _lock:
            for name in [*self._by_name]:
                if (own := _defined_here(self._registry, name)) is not None:
                    self._hand_over(name, own)
            return [family for _, each, _ in self._by_name.values() for family in each.collect()]

    def _hand_over(self, name: str, own: Any) -> None:
        """The parent has now defined the metric, and a scrape must not show its name twice."""
        metric, stand_in, series = self._by_name.pop(name)
        for labels in series if metric.agrees_with(definition_of(own)) else ():
            old, new = (numbers_of(_series(each, labels)) for each in (stand_in, own))
            for source, target in zip(old, new, strict=True):
                target.inc(source.get())


def add_to_files(metric: Definition, labels: Labels, amount: float) -> None:
    with _lock:
        known = _in_files.setdefault(metric.name, metric)
        _check(metric, known)
        total, *counts = _numbers_in_files(known, labels)
    total.inc(amount)
    if counts:
        counts[-1 if isnan(amount) else bisect_left(metric.bounds, amount)].inc(1)


@functools.cache
def _numbers_in_files(metric: Definition, labels: Labels) -> Any:
    return _writer()(metric, labels)


@functools.cache
def _writer() -> Any:
    # Not the files of the process's own metrics, where two objects for one series would overwrite
    # each other. A scrape adds up all files.
    return file_writer(lambda: f"{os.getpid()}-tasks")
