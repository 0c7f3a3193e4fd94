"""Made-up scrapes of one pool, a sample a minute, in the form that promtool reads."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf

TARGET = {"job": "api", "instance": "web:8000"}
POOL = {**TARGET, "pool": "images"}
BOUNDS = (0.01, 0.1, 1, 10, 600, inf)


@dataclass(frozen=True)
class Minute:
    """One minute in a pool's life: counts are per minute. The defaults are a busy, healthy pool."""

    ok: int = 600
    error: int = 0
    timeout: int = 0
    crash: int = 0
    cancelled: int = 0
    refused_depth: int = 0
    refused_wait: int = 0
    worker_crashes: int = 0
    recycled: int = 0
    wait: float = 0.005
    target: int = 4
    starting: int = 0
    idle: int = 1
    busy: int = 3
    restarting: int = 0
    dead: int = 0
    queued: int = 2
    capacity: float = 100
    oldest_age: float = 1
    oldest_wait: float = 0.005
    memory: float = 100e6
    memory_limit: float = 1e9
    new_process: bool = False
    scrape: str = "up"  # or "down": it fails; or "gone": the target is no longer listed

    def but(self, **changes):
        return replace(self, **changes)


HEALTHY = Minute()
IDLE = Minute(ok=0, idle=4, busy=0, queued=0, oldest_age=-inf, oldest_wait=-inf)
EMPTY = IDLE.but(target=0, idle=0, memory=0)


def selector(name, labels):
    return name + "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def input_series(minutes, **target):
    """Return the series that scraping these minutes gives. `target` overrides target labels."""
    scrapes = list(_scrapes(minutes, target))
    names = sorted({name for scrape in scrapes for name in scrape})
    return [{"series": name, "values": " ".join(_values(name, scrapes))} for name in names]


def _values(name, scrapes):
    present = False
    for scrape in scrapes:
        yield _number(scrape[name]) if name in scrape else "stale" if present else "_"
        present = name in scrape


def _number(value):
    return "+Inf" if value == inf else str(value)


def _scrapes(minutes, target):
    def name(metric, labels):
        return selector(f"glasspool_{metric}", POOL | target | labels)

    totals = Counter()
    for index, minute in enumerate(minutes):
        if minute.new_process:
            totals.clear()
        for metric, labels, count in _counts(minute):
            totals[name(metric, labels)] += count
        scrape = {}
        if minute.scrape != "gone":
            scrape[selector("up", TARGET | target)] = int(minute.scrape == "up")
        if minute.scrape == "up":
            scrape |= totals
            scrape |= {name(m, labels): value for m, labels, value in _gauges(minute, index * 60)}
        yield scrape


def _counts(m):
    ran = m.ok + m.error + m.timeout + m.crash
    failures = {
        "error": m.error,
        "timeout": m.timeout,
        "crash": m.crash,
        "rejected": m.refused_depth + m.refused_wait,
    }
    for outcome, count in {"ok": m.ok, "cancelled": m.cancelled, **failures}.items():
        yield "tasks_total", {"outcome": outcome}, count
    for outcome, count in failures.items():
        # A task's name is not known in advance, so its series begins with its first failure.
        if count:
            yield "task_failures_total", {"task": "resize", "outcome": outcome}, count
    yield "rejections_total", {"reason": "queue-depth"}, m.refused_depth
    yield "rejections_total", {"reason": "queue-wait"}, m.refused_wait
    yield "worker_crashes_total", {"cause": "signal", "signal": "SIGSEGV"}, m.worker_crashes
    yield "worker_crashes_total", {"cause": "exit", "signal": "none"}, 0
    yield "worker_exits_total", {"reason": "max-tasks"}, m.recycled
    yield "worker_respawns_total", {}, m.recycled + m.worker_crashes
    yield "task_cpu_seconds_total", {}, ran * 0.25
    yield "task_cpu_usage_seconds_total", {"task": "resize"}, ran * 0.25
    yield from _histogram(
        "task_peak_memory_bytes", {"task": "resize"}, ran, 1e8, (2**26, 2**27, inf)
    )
    yield "listener_errors_total", {}, 0
    yield "telemetry_dropped_total", {"kind": "spans"}, 0
    yield from _histogram("task_duration_seconds", {"task": "resize"}, ran, 0.3)
    yield from _histogram("queue_wait_seconds", {}, ran, m.wait)
    yield from _histogram("worker_startup_seconds", {}, m.recycled + m.worker_crashes, 0.02)


def _histogram(metric, labels, count, value, bounds=BOUNDS):
    for bound in bounds:
        yield f"{metric}_bucket", {**labels, "le": _number(bound)}, count * (value <= bound)
    yield f"{metric}_count", labels, count
    yield f"{metric}_sum", labels, count * value


def _gauges(m, now):
    for state in ("starting", "idle", "busy", "restarting", "dead"):
        yield "workers", {"state": state}, getattr(m, state)
    yield "workers_target", {}, m.target
    yield "queue_depth", {}, m.queued
    yield "queue_capacity", {}, m.capacity
    yield "queue_utilization_ratio", {}, m.queued / m.capacity
    yield "worker_memory_max_bytes", {}, m.memory
    yield "worker_memory_limit_bytes", {}, m.memory_limit
    yield "shared_memory_bytes", {}, 0
    yield "oldest_task_start_time_seconds", {}, now - m.oldest_age
    yield "oldest_queued_task_submit_time_seconds", {}, now - m.oldest_wait
