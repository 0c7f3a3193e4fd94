import functools
import importlib
import logging
import os
from logging import DEBUG, ERROR, INFO, WARNING

import pytest
from opentelemetry import trace

from glasspool import QueueFullError, TaskTimeoutError, WorkerCrashError
from glasspool.telemetry import instrument
from glasspool.telemetry._logs import hook as _logs
from support import tasks
from support import telemetry_tasks as logged
from support.calls import calls_to, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def log_pool(make_pool, registry):
    def make(**options):
        instrument(pool := make_pool(**options), registry=registry)
        return pool

    return make


async def test_incidents_are_logged_with_their_stacks(make_either, caplog, tmp_path):
    target, pool = make_either(name="100%s", kill_timeout=30)
    instrument(target, metrics=False)
    with pytest.raises(ValueError):
        await pool.run(tasks.fail)
    with pytest.raises(TaskTimeoutError):
        await pool.run(tasks.poll_cancel, tasks.Gate(tmp_path), timeout=0.1)
    with pytest.raises(WorkerCrashError):
        await pool.run(tasks.segfault)
    with pytest.raises(WorkerCrashError):
        await pool.run(os._exit, 0)
    assert [r[:2] for r in caplog.record_tuples] == [
        ("glasspool", n) for n in (WARNING, ERROR, ERROR)
    ]
    timeout, segfault, exited = caplog.messages
    assert timeout.startswith("Pool '100%s': support.tasks.poll_cancel timed out after 0.1 s")
    assert "in poll_cancel" in timeout
    assert "signal, SIGSEGV, while running support.tasks.segfault" in segfault
    assert "in segfault" in segfault
    assert "exit, code 0" in exited
    assert {record.glasspool_pool for record in caplog.records} == {"100%s"}


async def test_a_dead_slot_is_logged_with_the_reason(log_pool, caplog, tmp_path):
    with pytest.raises(WorkerCrashError):
        await log_pool(initializer=tasks.load_unless, initargs=(tmp_path,), max_restarts=0).ready()
    _crash, dead = caplog.records
    assert dead.levelno == ERROR
    assert "slot 0 is dead" in dead.message
    assert "LookupError: the model is missing" in dead.message


async def test_refusals_are_rate_limited_and_summed(log_pool, caplog, tmp_path, monkeypatch):
    async with calls_to(pool := log_pool(max_queue=0), tmp_path) as calls:
        await calls.hold()
        for now in [0] * 50 + [_logs.REFUSALS_EVERY]:
            monkeypatch.setattr(_logs, "monotonic", lambda now=now: now)
            with pytest.raises(QueueFullError):
                await pool.run("forged\nline")
    first, second = caplog.messages
    assert r"refused 'forged\nline' for queue-depth" in first
    assert "(50 refused" in second


async def test_a_slow_task_is_logged_once_with_its_stack(
    make_either, caplog, tmp_path, monkeypatch, timing
):
    monkeypatch.setattr(_logs, "SLOW_AFTER", 0.01)
    timing.stacks_wait = 30
    target, pool = make_either("support.tasks", size=2)
    instrument(target, metrics=False)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        # The second is found by a later check, which passes over the first.
        for count, fn in enumerate([tasks.hold, tasks.poll_cancel], 1):
            await calls.hold(fn)
            await until(lambda count=count: len(caplog.records) >= count)
    first, second = caplog.messages
    assert "support.tasks.hold is still running after 0.01 s" in first
    assert "in hold" in first
    assert "in poll_cancel" in second


async def test_a_tasks_record_reaches_the_parents_handlers_once(make_either, caplog, capfd):
    target, pool = make_either(name="images", initializer=logged.configure_logging)
    instrument(target, metrics=False)
    await pool.run(logged.log, DEBUG, "below the parent's level")
    await pool.run(logged.log, WARNING, "%d of %s", 3, "pages")
    starting, record = caplog.records
    assert (starting.message, starting.glasspool_task) == ("starting", None)
    assert (record.name, record.levelno, record.message) == ("app.tasks", WARNING, "3 of pages")
    assert (record.funcName, record.process) == ("log", pool.stats().workers[0].pid)
    assert (record.glasspool_pool, record.trace_id) == ("images", None)
    assert record.glasspool_task == "support.telemetry_tasks.log"
    assert capfd.readouterr().err == ""


async def test_workers_follow_the_parents_levels_as_they_change(log_pool, caplog):
    pool = log_pool()
    await pool.run(logged.log, INFO, "before")
    with caplog.at_level(DEBUG, "app"):
        await pool.run(logged.log, DEBUG, "during")
        logging.disable(INFO)
        try:
            assert not await pool.run(lambda: logging.getLogger("app").isEnabledFor(INFO))
        finally:
            logging.disable(logging.NOTSET)
    assert not await pool.run(lambda: logging.getLogger("app").isEnabledFor(INFO))
    assert caplog.messages == ["during"]


async def test_records_cross_as_plain_bounded_data(log_pool, caplog):
    await log_pool().run(logged.log_oddities)
    [record] = caplog.records
    assert record.message == "x" * 64_000
    assert "LookupError: no such row" in caplog.text
    assert (record.ids, record.trace_id) == ([1, 2], "mine")
    assert "lock" in record.lock


async def test_a_record_carries_the_span_that_was_current(make_pool, provider, spans, caplog):
    current = []
    caplog.handler.addFilter(note := lambda _: not current.append(trace.get_current_span()))
    instrument(pool := make_pool(), tracer_provider=provider, metrics=False)
    try:
        await pool.run(logged.log_in_a_span)
    finally:
        caplog.handler.removeFilter(note)
    [record], (inner, task) = caplog.records, spans()
    assert record.trace_id == f"{task.context.trace_id:032x}"
    assert record.span_id == f"{inner.context.span_id:016x}"
    assert record.glasspool_task_id == task.attributes["glasspool.task.id"]
    assert [span.get_span_context() for span in current] == [inner.context]


async def test_a_task_that_logs_a_lot_loses_no_record(log_pool, caplog):
    await log_pool().run(functools.partial(logged.log, WARNING, "again", count=10_005))
    assert caplog.messages == ["again"] * 10_005


async def test_a_task_that_logs_without_end_still_times_out(log_pool, caplog):
    with pytest.raises(TaskTimeoutError):
        endless = functools.partial(logged.log, WARNING, "again", count=10**12)
        await log_pool(kill_timeout=0).run(endless, timeout=0.05)
    assert caplog.messages[0] == "again"


async def test_a_handler_that_a_task_adds_for_itself_gets_its_records(log_pool, caplog, tmp_path):
    def job(path):
        logging.getLogger("app").addHandler(handler := logging.FileHandler(path))
        handler.setLevel(ERROR)
        logged.log(WARNING, "below the handler's level")
        logged.log(ERROR, "for the job's file")

    await log_pool().run(job, tmp_path / "job.log")
    assert (tmp_path / "job.log").read_text() == "for the job's file\n"
    assert caplog.messages == ["below the handler's level", "for the job's file"]


async def test_logging_that_a_task_sets_up_as_the_parent_does_repeats_nothing(
    log_pool, caplog, capfd, tmp_path, monkeypatch
):
    source = (
        f"import logging; logging.root.addHandler(logging.FileHandler({str(tmp_path / 'log')!r}))"
    )
    (tmp_path / "sets_up_logging.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    pool = log_pool()
    await pool.run(logged.configure_logging)
    await pool.run(lambda: importlib.import_module("sets_up_logging") and logged.log(ERROR, "once"))
    assert caplog.messages == ["starting", "once"]
    assert (capfd.readouterr().err, (tmp_path / "log").read_text()) == ("", "")


async def test_a_record_written_just_before_a_crash_arrives(log_pool, caplog):
    with pytest.raises(WorkerCrashError):
        await log_pool().run(lambda: (logged.log(ERROR, "last words"), os._exit(1)))
    assert caplog.messages[0] == "last words"


async def test_a_bad_logging_call_does_not_fail_its_task(log_pool, caplog, capfd, scrape):
    await log_pool().run(logged.log, WARNING, "%d", "text")
    assert caplog.records == []
    assert "Logging error" in capfd.readouterr().err
    assert scrape()("telemetry_dropped_total", kind="logs") == 1


async def test_print_goes_to_the_inherited_stdout(log_pool, caplog, capfd):
    await log_pool().run(print, "hello")
    assert (capfd.readouterr().out, caplog.records) == ("hello\n", [])
