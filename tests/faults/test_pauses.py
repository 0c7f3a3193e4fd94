"""A pause of the pool, or of all its processes, is no task's fault."""

import logging
import os
import time

import anyio
import psutil
import pytest
from faults import pausing, tasks
from faults.harness import background, noted, until, wait_until, ways
from prometheus_client import CollectorRegistry

from glasspool import TaskTimeoutError
from glasspool.telemetry import instrument
from support.batch_tasks import each
from support.reading import read

pytestmark = pytest.mark.anyio

LIMIT = 1.0
PAUSE = 1.3


def freeze(pid):
    """The worker and the pool's loop, as when their container is paused."""
    worker = psutil.Process(pid)
    worker.suspend()
    try:
        time.sleep(PAUSE)
    finally:
        worker.resume()


@pytest.mark.parametrize(
    ("way", "task"),
    [("plain", tasks.hold), ("concurrent", tasks.hold), ("plain", pausing.wait_holding_the_gil)],
)
async def test_a_pause_of_every_process_is_not_run_time(subject, tmp_path, task):
    pool, started, release = subject(timeout=LIMIT), tmp_path / "started", tmp_path / "release"
    await pool.ready()
    [pid] = await pool.idle()
    async with background(pool.run, task, started, release) as outcome:
        await noted(started)
        freeze(pid)
        await anyio.sleep(0.3)  # Long enough for a wrong timeout.
        release.touch()
        await until(lambda: outcome)
    [finished] = pool.of("task:finished")
    assert (finished.outcome, finished.duration < LIMIT) == ("ok", True)


@ways("plain")
@pytest.mark.parametrize("task", [tasks.hold, pausing.wait_holding_the_gil])
async def test_a_timeout_still_fires_after_a_pause(subject, tmp_path, task):
    pool, started = subject(timeout=0.5, kill_timeout=0), tmp_path / "started"
    await pool.ready()
    [pid] = await pool.idle()
    async with background(pool.run, task, started, tmp_path / "never") as outcome:
        await noted(started)
        freeze(pid)
        await until(lambda: outcome)
    assert isinstance(outcome[0], TaskTimeoutError)


@ways("plain")
async def test_time_in_c_code_that_holds_the_gil_is_run_time(subject):
    if not os.path.exists("/proc/thread-self"):
        pytest.skip("only Linux tells a wait that holds the GIL from a pause")
    pool = subject()
    await pool.run(pausing.hold_the_gil, 0.6)
    assert pool.of("task:finished")[0].duration >= 0.3


@ways("plain")
async def test_a_blocked_loop_does_not_count_against_a_large_argument(subject):
    pool = subject(start_timeout=2)
    await pool.ready()
    pool.pool.on("task:started", lambda _: time.sleep(2.2))
    assert await pool.run(len, bytes(3 << 20)) == 3 << 20


@ways("plain")
async def test_waiting_for_the_pool_to_take_log_records_is_not_run_time(
    subject, tmp_path, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("chatty"), "handlers", [logging.NullHandler()])
    monkeypatch.setattr(logging.getLogger("chatty"), "propagate", False)
    pool, started = subject(timeout=LIMIT), tmp_path / "started"
    instrument(pool.pool, registry=CollectorRegistry())
    async with background(pool.run, pausing.log_much, started) as outcome:
        await until(lambda: pool.of("task:started"))
        await anyio.sleep(0.001)
        wait_until(started.exists)
        time.sleep(PAUSE)
        await until(lambda: outcome)
    assert outcome == ["logged"]


@ways("plain")
async def test_a_streams_timeout_counts_a_slow_reader_but_not_a_blocked_loop(subject):
    pool = subject().pool
    async with pool.stream(each, range(1000), timeout=LIMIT) as items:
        await until(items.is_paused)
        time.sleep(PAUSE)
        assert [item async for item in items] == list(range(1000))
    async with pool.stream(each, range(1000), timeout=0.5) as items:
        await until(lambda: items.outcome == "timeout")
    assert await read(pool.stream(each, [1])) == [1]


@ways("plain")
async def test_the_previous_tasks_finalizer_is_not_run_time(subject):
    pool = subject(timeout=LIMIT)
    await pool.run(bool, pausing.FreedIn(0.35))
    await pool.run(pausing.hold_the_gil, 0.8)


@ways("concurrent")
async def test_a_check_that_fails_does_not_end_the_checks(subject, monkeypatch, caplog):
    pool, checks = subject(), []
    pool.pool._core.timing.check_interval = 0.01
    await pool.ready()

    def fail(connection):
        checks.append(connection)
        raise OSError("Too many open files")

    monkeypatch.setattr("glasspool._engine.connection.Connection.output_has_stalled", fail)
    async with background(pool.run, time.sleep, 600):
        await until(lambda: len(checks) > 3)
    assert caplog.text.count("A periodic check") == 1
