"""The Overview dashboard: is it healthy, is it saturated, what is failing."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Dashboard, Panel

from .board import board
from .panels import OUTCOME_COLORS, Line, graph, single
from .promql import in_range, quantile, rate, series, total

TASKS = series("tasks_total")
BAD_TASKS = series("tasks_total", 'outcome=~"crash|timeout|rejected"')
CRASHES = series("worker_crashes_total")
REFUSALS = series("rejections_total")
LIVE_WORKERS = series("workers", 'state=~"idle|busy"')
# An idle pool reports a start time of +Inf, which this turns into an age of 0.
OLDEST_AGE = f"clamp_min(time() - {series('oldest_task_start_time_seconds')}, 0)"
OLDEST_WAIT = f"clamp_min(time() - {series('oldest_queued_task_submit_time_seconds')}, 0)"

STATE_COLORS = {
    "busy": "blue",
    "idle": "green",
    "starting": "yellow",
    "restarting": "orange",
    "dead": "red",
}


def overview() -> Dashboard:
    return board(
        "Overview",
        "Health, saturation and failures of glasspool worker pools.",
        {
            "Is it healthy?": _health(),
            "Is it saturated?": _saturation(),
            "What is failing?": _failures(),
            "Resources and telemetry": _resources(),
        },
    )


def _health() -> list[Builder[Panel]]:
    shortfall = f"{series('workers_target')} - sum without (state) ({LIVE_WORKERS})"
    return [
        single(
            1,
            "Missing workers",
            "Workers that the pools want and that are not ready now: starting, restarting or dead.",
            total(f"clamp_min({shortfall}, 0)"),
            unit="short",
            colors=[(None, "green"), (1, "red")],
        ),
        single(
            2,
            "Throughput",
            "Tasks ending each second now, whatever their outcome.",
            rate(TASKS),
            unit="ops",
            colors=[(None, "blue")],
        ),
        single(
            3,
            "Bad outcomes",
            "Share of tasks in the time range that crashed, timed out or were refused. "
            "These spend the error budget; a task's own exceptions do not.",
            f"{in_range(BAD_TASKS)} / clamp_min({in_range(TASKS)}, 1)",
            unit="percentunit",
            colors=[(None, "green"), (0.001, "orange"), (0.01, "red")],
            decimals=2,
        ),
        single(
            4,
            "Crashes",
            "Workers that died unplanned in the time range. A kill on timeout is not a crash.",
            in_range(CRASHES),
            unit="short",
            colors=[(None, "green"), (0.5, "red")],
            decimals=0,
        ).span(3),
        single(
            5,
            "Refusals",
            "Tasks turned away in the time range.",
            in_range(REFUSALS),
            unit="short",
            colors=[(None, "green"), (0.5, "orange")],
            decimals=0,
        ).span(3),
        single(
            6,
            "Oldest task",
            "How long the oldest running task has run.",
            f"max({OLDEST_AGE})",
            unit="s",
            colors=[(None, "green"), (60, "orange"), (300, "red")],
        ).span(3),
        single(
            9,
            "Oldest wait",
            "How long the oldest waiting task has waited.",
            f"max({OLDEST_WAIT})",
            unit="s",
            colors=[(None, "green"), (10, "orange"), (60, "red")],
        ).span(3),
        graph(
            7,
            "Tasks by outcome",
            "Every submission ends in exactly one outcome.",
            Line(rate(TASKS, "outcome"), "{{outcome}}"),
            unit="ops",
            width=12,
            stacked=True,
            colors=OUTCOME_COLORS,
        ),
        graph(
            8,
            "Workers by state",
            "Idle and busy workers together should reach the dashed target.",
            Line(total(series("workers"), "state"), "{{state}}"),
            Line(total(series("workers_target")), "target", limit=True),
            unit="short",
            width=12,
            stacked=True,
            colors=STATE_COLORS,
        ),
    ]


def _saturation() -> list[Builder[Panel]]:
    waits = rate(series("queue_wait_seconds_bucket"), "pool, le")
    runs = rate(series("task_duration_seconds_bucket"), "pool, le")
    cpu = rate(series("task_cpu_seconds_total"), "pool")
    wall = rate(series("task_duration_seconds_sum"), "pool")
    return [
        graph(
            10,
            "Queue depth",
            "Tasks waiting, against max_queue. An unbounded queue has no dashed line.",
            Line(total(series("queue_depth"), "pool"), "{{pool}}"),
            Line(total(series("queue_capacity"), "pool"), "{{pool}} capacity", limit=True),
            unit="short",
            width=6,
        ),
        graph(
            11,
            "Fullest queue",
            "The fullest server process, which refuses tasks while the sum still shows room.",
            Line(f"max by (pool) ({series('queue_utilization_ratio')})", "{{pool}}"),
            unit="percentunit",
            width=6,
        ).axis_soft_max(1),
        graph(
            12,
            "Queue wait",
            "Time from submission to start, with tasks that gave up waiting. Dots open traces.",
            *_percentiles(waits),
            unit="s",
            width=6,
        ),
        graph(
            16,
            "Oldest waiting task",
            "A line that keeps climbing is a task that cannot start. Queue wait does not show it.",
            Line(f"max by (instance, pool) ({OLDEST_WAIT})", "{{pool}} {{instance}}"),
            unit="s",
            width=6,
        ),
        graph(
            13,
            "Run time",
            "Time in a worker, counted when the task ends. Dots open traces.",
            *_percentiles(runs),
            unit="s",
        ),
        graph(
            14,
            "CPU share of run time",
            "Near 100%, slow tasks are slow code. Far below it, they wait: for a CPU that is "
            "oversubscribed or throttled, for I/O or for a lock.",
            Line(f"{cpu} / ({wall} > 0)", "{{pool}}"),
            unit="percentunit",
        ).axis_soft_max(1),
        graph(
            15,
            "Oldest running task",
            "A line that keeps climbing is a stuck task. No histogram shows one until it ends.",
            Line(f"max by (instance, pool) ({OLDEST_AGE})", "{{pool}} {{instance}}"),
            unit="s",
        ),
    ]


def _failures() -> list[Builder[Panel]]:
    return [
        graph(
            20,
            "Failures by task",
            "Dots open the trace of a failed task, which holds the worker's stack.",
            # Grafana keeps one exemplar a step for each query, so errors would hide a timeout's.
            *map(_failures_by_task, ("error", "timeout", "crash", "rejected")),
            unit="ops",
            width=24,
        ),
        graph(
            21,
            "Crashes by cause",
            "Workers that died unplanned or failed to start.",
            Line(rate(CRASHES, "cause, signal") + " * 60 > 0", "{{cause}} ({{signal}})"),
            unit="opm",
        ).no_value("No crashes"),
        graph(
            22,
            "Refusals by reason",
            "queue-depth: max_queue tasks already waited. queue-wait: past max_queue_wait.",
            Line(rate(REFUSALS, "reason"), "{{reason}}", exemplars=True),
            unit="ops",
        ),
        graph(
            23,
            "Planned exits and respawns",
            "Workers that the pool ended, by reason, and replacements that became ready.",
            Line(rate(series("worker_exits_total"), "reason") + " * 60", "exit: {{reason}}"),
            Line(rate(series("worker_respawns_total")) + " * 60", "respawned"),
            unit="opm",
        ),
    ]


def _failures_by_task(outcome: str) -> Line:
    failures = series("task_failures_total", f'outcome="{outcome}"')
    return Line(rate(failures, "task, outcome"), "{{task}} {{outcome}}", exemplars=True)


def _resources() -> list[Builder[Panel]]:
    seconds = rate(series("worker_startup_seconds_sum"), "pool")
    starts = rate(series("worker_startup_seconds_count"), "pool")
    return [
        graph(
            30,
            "Worker memory",
            "Resident memory of the largest worker, against memory_limit where one is set.",
            Line(f"max by (pool) ({series('worker_memory_max_bytes')})", "{{pool}}"),
            Line(
                f"min by (pool) ({series('worker_memory_limit_bytes')})",
                "{{pool}} limit",
                limit=True,
            ),
            unit="bytes",
            width=6,
        ),
        graph(
            31,
            "Shared memory",
            "Shared memory that carries large arguments and results.",
            Line(total(series("shared_memory_bytes"), "pool"), "{{pool}}"),
            unit="bytes",
            width=6,
        ),
        graph(
            32,
            "Worker start-up",
            "Mean time from spawn to ready: the capacity that each crash or kill costs.",
            Line(f"{seconds} / {starts}", "{{pool}}"),
            unit="s",
            width=6,
        ),
        graph(
            33,
            "Telemetry lost",
            "Events, spans and log records dropped at a bound, and listeners that raised.",
            Line(rate(series("telemetry_dropped_total"), "kind"), "dropped {{kind}}"),
            Line(rate(series("listener_errors_total")), "listener errors"),
            unit="ops",
            width=6,
        ),
    ]


def _percentiles(buckets: str) -> list[Line]:
    # Exemplars belong to the buckets, so asking on each line would only repeat them.
    return [
        Line(quantile(p / 100, buckets), f"{{{{pool}}}} p{p}", exemplars=p == 99)
        for p in (99, 95, 50)
    ]
