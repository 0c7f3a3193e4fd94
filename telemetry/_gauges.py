"""Reads the gauges' values off running pools."""

from __future__ import annotations

import time
from math import inf

from .._engine.core import Core
from ._families import Families

_STATES = ("starting", "idle", "busy", "restarting", "dead")


def set_gauges(families: Families, name: str, pools: list[Core]) -> None:
    now = time.time()
    live = [
        (pool, stats) for pool in pools if (stats := pool.stats()).state not in ("new", "closed")
    ]
    workers = [worker for _, stats in live for worker in stats.workers]
    drivers = [pool.driver for pool, _ in live if pool.driver]
    connections = [c for driver in drivers for c in list(driver.connections.values())]
    # A scrape on another thread can meet a worker that is still being launched.
    links = [c.link for c in connections if hasattr(c, "link")]
    capacities = [pool.config.rules.max_queue for pool, _ in live]
    backlogs = [stats.backlog for _, stats in live]
    ratios = [min(n / most, 1) for n, most in zip(backlogs, capacities, strict=True) if most]
    limits = [pool.config.spec.memory_limit or inf for pool, _ in live]
    starts = [now - worker.running_for for worker in workers if worker.running_for is not None]
    shared = [driver.transfers.segments.nbytes for driver in drivers] + [
        c.shared_bytes for c in connections
    ]

    for state in _STATES:
        families.workers.labels(name, state).set(sum(w.state == state for w in workers))
    for gauge, value in (
        (families.target, sum(stats.target for _, stats in live)),
        (families.depth, sum(stats.queued for _, stats in live)),
        (families.capacity, sum(capacities)),
        (families.utilization, max(ratios, default=0)),
        (families.memory, max((link.memory() for link in links), default=0)),
        (families.memory_limit, min(limits, default=inf)),
        (families.shared, sum(shared)),
        (families.oldest, min(starts, default=inf)),
    ):
        gauge.labels(name).set(value)
