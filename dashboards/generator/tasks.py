"""The Tasks dashboard: rate, failures, run time and cost, by task."""

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models.dashboard import Dashboard, Panel

from .board import board, label_variable
from .panels import OUTCOME_COLORS, Column, Line, distribution, graph, ranking
from .promql import in_range, quantile, rate, series

CHOSEN = 'task=~"$task"'
RUNS = series("task_duration_seconds_count", CHOSEN)
SECONDS = series("task_duration_seconds_sum", CHOSEN)
BUCKETS = series("task_duration_seconds_bucket", CHOSEN)
FAILURES = series("task_failures_total", CHOSEN)
CPU = series("task_cpu_usage_seconds_total", CHOSEN)
PEAKS = series("task_peak_memory_bytes_bucket", CHOSEN)


def tasks() -> Dashboard:
    return board(
        "Tasks",
        "Rate, failures, run time and cost of each task in glasspool worker pools.",
        {"Load": _load(), "Failures": _failures(), "Run time": _run_time(), "Cost": _cost()},
        label_variable("task", series("task_duration_seconds_count")),
    )


def _load() -> list[Builder[Panel]]:
    buckets = in_range(BUCKETS, "pool, task, le")
    return [
        ranking(
            1,
            "Tasks in the time range",
            "Sorted by the worker time that each took. Names past a pool's first 100 are 'other'.",
            Column("Worker time", in_range(SECONDS, "pool, task"), "s"),
            Column("CPU time", in_range(CPU, "pool, task"), "s"),
            Column("Runs", in_range(RUNS, "pool, task"), "short", decimals=0),
            Column("Failures", in_range(FAILURES, "pool, task"), "short", decimals=0),
            Column("p50", quantile(0.5, buckets), "s"),
            Column("p99", quantile(0.99, buckets), "s"),
            Column("Memory p99", quantile(0.99, in_range(PEAKS, "pool, task, le")), "bytes"),
        ),
        graph(
            2,
            "Runs by task",
            "Tasks that ran and ended, each second.",
            Line(rate(RUNS, "task"), "{{task}}"),
            unit="ops",
            width=12,
            stacked=True,
        ),
        graph(
            3,
            "Workers occupied by task",
            "Seconds of run time per second, counted when a task ends: where the capacity goes.",
            Line(rate(SECONDS, "task"), "{{task}}"),
            unit="short",
            width=12,
            stacked=True,
        ),
    ]


def _failures() -> list[Builder[Panel]]:
    return [
        graph(
            10,
            "Failures by outcome",
            "How the chosen tasks fail.",
            Line(rate(FAILURES, "outcome"), "{{outcome}}"),
            unit="ops",
            width=24,
            stacked=True,
            colors=OUTCOME_COLORS,
        ),
        _outcome(11, "Errors by task", "error", "the exception and the worker's traceback"),
        _outcome(12, "Timeouts by task", "timeout", "the line where the task was at its limit"),
        _outcome(13, "Crashes by task", "crash", "the cause, the signal and any last stack"),
    ]


def _outcome(panel_id: int, title: str, outcome: str, evidence: str) -> Builder[Panel]:
    failures = series("task_failures_total", CHOSEN, f'outcome="{outcome}"')
    return graph(
        panel_id,
        title,
        f"Dots open a trace with {evidence}.",
        Line(rate(failures, "task"), "{{task}}", exemplars=True),
        unit="ops",
    ).no_value("None")


def _run_time() -> list[Builder[Panel]]:
    return [
        graph(
            20,
            "Run time by task",
            "95th percentile of the time in a worker. Dots open traces.",
            Line(quantile(0.95, rate(BUCKETS, "task, le")), "{{task}}", exemplars=True),
            unit="s",
            width=12,
        ),
        distribution(
            21,
            "Run time distribution",
            "Two bands mean two kinds of input, which percentiles blur. Dots open traces.",
            rate(BUCKETS, "le"),
        ),
    ]


def _cost() -> list[Builder[Panel]]:
    return [
        graph(
            30,
            "CPUs used by task",
            "CPU seconds per second, counted when a task ends.",
            Line(rate(CPU, "task"), "{{task}}"),
            unit="short",
            width=12,
            stacked=True,
        ),
        graph(
            31,
            "Peak memory by task",
            "99th percentile of the worker's peak during a task, to within a factor of 2. "
            "Tasks of under 5 ms are not measured. Dots open traces.",
            Line(quantile(0.99, rate(PEAKS, "task, le")), "{{task}}", exemplars=True),
            unit="bytes",
            width=12,
        ),
    ]
