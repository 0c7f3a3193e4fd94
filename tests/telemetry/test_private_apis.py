"""Each test names a private or undocumented part of a dependency that telemetry relies on.

After an upgrade, a failure here says what changed. Each docstring names the one place to mend.
"""

import logging
import os
import subprocess
import sys
from math import inf
from types import SimpleNamespace

from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, TracerProvider
from prometheus_client import Counter, Histogram, Summary, multiprocess, values


def python(program, **env):
    command = [sys.executable, "-c", program]
    return subprocess.check_output(command, env={**os.environ, **env}, text=True).split()


def test_prometheus_histogram_has_upper_bounds_buckets_and_sum(registry):
    """`_prometheus.bounds_of` and `numbers_of`."""
    histogram = Histogram("h", "", buckets=[1, 2], registry=registry)
    assert histogram._upper_bounds == [1, 2, inf]
    histogram._buckets[1].inc(3)
    histogram._sum.inc(4.5)
    counts = [registry.get_sample_value("h_bucket", {"le": le}) for le in ("1.0", "2.0", "+Inf")]
    assert (counts, registry.get_sample_value("h_sum")) == ([0, 3, 3], 4.5)


def test_prometheus_value_class_is_mutex_value_only_without_a_shared_directory(tmp_path):
    """`_prometheus.keeps_numbers_in_files`."""
    assert values.ValueClass is values.MutexValue
    program = "from prometheus_client.values import *; print(ValueClass is MutexValue)"
    assert python(program, PROMETHEUS_MULTIPROC_DIR=str(tmp_path)) == ["False"]


def test_prometheus_names_files_by_kind_and_pid_and_merge_reads_them(tmp_path):
    """`_metrics.endpoints._AllProcesses`."""
    program = """
import os, prometheus_client as p
p.Counter("c", "").inc(2), p.Histogram("h", ""), p.Summary("s", "")
p.Gauge("g", "", multiprocess_mode="livesum")
print(os.getpid())
"""
    [pid] = python(program, PROMETHEUS_MULTIPROC_DIR=str(tmp_path))
    kinds = "counter", "gauge_livesum", "histogram", "summary"
    assert sorted(os.listdir(tmp_path)) == [f"{kind}_{pid}.db" for kind in kinds]
    [family] = multiprocess.MultiProcessCollector.merge([str(tmp_path / f"counter_{pid}.db")])
    assert [sample.value for sample in family.samples] == [2]


def test_opentelemetry_keeps_the_global_provider_in_tracer_provider():
    """`_tracing.hook.Tracing.submitted`."""
    program = """
from opentelemetry import trace
print(trace._TRACER_PROVIDER is None)
trace.set_tracer_provider(provider := trace.NoOpTracerProvider())
print(trace._TRACER_PROVIDER is provider)
"""
    assert python(program) == ["True", "True"]


def test_opentelemetry_lists_processors_in_active_span_processor_span_processors(provider):
    """`_tracing.span_transfer.has_no_processor`."""
    assert not TracerProvider(shutdown_on_exit=False)._active_span_processor._span_processors
    assert len(provider._active_span_processor._span_processors) == 1


def test_opentelemetry_tracers_span_processor_takes_a_readable_span(provider, spans):
    """`_tracing.span_transfer.deliver`."""
    tracer = provider.get_tracer("test")
    assert tracer.resource is provider.resource
    span = ReadableSpan("made by hand", tracer.start_span("open").get_span_context())
    tracer.span_processor.on_end(span)
    assert spans() == [span]


def test_opentelemetry_provider_shares_its_span_limits_with_its_tracers(provider):
    """`_tracing.span_transfer.limits_of`."""
    tracer = provider.get_tracer("test")
    assert tracer._span_limits is provider._span_limits
    vars(provider._span_limits).update(vars(SpanLimits(max_attribute_length=2)))
    assert tracer.start_span("s", attributes={"key": "long"}).attributes == {"key": "lo"}


def test_logging_empties_every_loggers_cache_when_a_level_changes():
    """`_logs.hook.Logs.worker_settings`."""
    watcher, other = logging.getLogger("private.watcher"), logging.getLogger("private.other")
    for change in lambda: other.setLevel(logging.NOTSET), lambda: logging.disable(logging.NOTSET):
        watcher._cache["seen"] = True
        change()
        assert "seen" not in watcher._cache


def test_logging_manager_has_logger_dict_and_disable():
    """`_logs.hook.Logs.worker_settings`."""
    manager, logger = logging.root.manager, logging.getLogger("private.listed")
    assert manager.loggerDict["private.listed"] is logger
    logging.disable(logging.INFO)
    try:
        assert manager.disable == logging.INFO
    finally:
        logging.disable(logging.NOTSET)


def test_logging_passes_every_record_through_logger_call_handlers(monkeypatch, caplog):
    """`_logs.in_worker.forward`."""
    taken = []
    monkeypatch.setattr(logging.Logger, "callHandlers", lambda _, record: taken.append(record.msg))
    logging.getLogger("private.calls").error("taken")
    assert (taken, caplog.records) == (["taken"], [])


def test_prometheus_metrics_have_name_documentation_labelnames_and_labelvalues():
    """`_prometheus.definition_of` and `label_values_of`."""
    series = Counter("c_total", "Help.", ["a"], namespace="n", registry=None).labels(1)
    assert (series._name, series._documentation) == ("n_c", "Help.")
    assert (series._labelnames, series._labelvalues) == (("a",), ("1",))


def test_prometheus_counter_has_value_and_summary_has_sum_and_count():
    """`_prometheus.numbers_of`."""
    (counter := Counter("c", "", registry=None)).inc(2)
    (summary := Summary("s", "", registry=None)).observe(3)
    assert (counter._value.get(), summary._sum.get(), summary._count.get()) == (2, 3, 1)


def test_prometheus_registry_has_names_to_collectors(registry):
    """`_prometheus.registered`."""
    counter = Counter("c_total", "", registry=registry)
    assert registry._names_to_collectors["c"] is counter


def test_prometheus_series_call_mutex_value_inc_themselves_with_the_amount(monkeypatch):
    """`_prometheus.watch_sums`."""
    calls = []

    def inc(_, amount):
        calls.append((sys._getframe(1).f_locals["self"], amount))

    monkeypatch.setattr(values.MutexValue, "inc", inc)
    for kind, method in (Counter, "inc"), (Histogram, "observe"), (Summary, "observe"):
        getattr(series := kind("m", "", registry=None), method)(7)
        assert calls.count((series, 7)) == 1


def test_prometheus_multi_process_value_writes_a_file_named_after_its_owner(tmp_path):
    """`_prometheus.file_writer`."""
    program = """
from prometheus_client.values import MultiProcessValue
MultiProcessValue(lambda: "1-tasks")("counter", "c", "c_total", ["a"], ["b"], "Help.").inc(2)
"""
    python(program, PROMETHEUS_MULTIPROC_DIR=str(tmp_path))
    [family] = multiprocess.MultiProcessCollector.merge([str(tmp_path / "counter_1-tasks.db")])
    assert [sample[:3] for sample in family.samples] == [("c_total", {"a": "b"}, 2)]


def test_opentelemetry_record_exception_only_calls_add_event():
    """`_tracing.task_span.TaskSpan`."""
    events = []
    Span.record_exception(SimpleNamespace(add_event=lambda **e: events.append(e)), KeyError())
    assert [event["name"] for event in events] == ["exception"]
