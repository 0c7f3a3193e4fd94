"""Workers that are alive, but should be given no task."""

import os
import signal

import anyio
import psutil
import pytest
from faults import tasks
from faults.harness import background, noted, until, ways

from glasspool import QueueWaitError, TaskTimeoutError

pytestmark = pytest.mark.anyio


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("glasspool._driver.PULSE", 0.01)
    monkeypatch.setattr("glasspool._scheduler.MAX_UNHEEDED", 60)


async def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


async def stopped_worker(pool):
    await pool.ready()
    [pid] = await pool.idle()
    await stop(pid)
    return pid


@pytest.mark.parametrize("timeout", [None, 0.2])
async def test_a_stopped_worker_is_replaced_and_costs_no_task(subject, impatient, timeout):
    pool = subject()
    pid = await stopped_worker(pool)
    assert await pool.run(os.getpid, timeout=timeout) != pid
    crash = await pool.event("worker:crash", pid=pid)
    assert (crash.cause, crash.tasks) == ("killed", ())
    assert "took up no task" in crash.stack


@ways("plain", "concurrent")
async def test_it_is_replaced_even_if_every_caller_gives_up_first(subject, impatient):
    pool = subject()
    pid = await stopped_worker(pool)
    with anyio.fail_after(60):
        while not pool.of("worker:crash", pid=pid):
            with anyio.move_on_after(0.05):
                await pool.run(int)
    await pool.still_serves()


@ways("plain", "concurrent")
async def test_a_thread_that_is_left_holding_the_gil_costs_no_task(subject, impatient, tmp_path):
    pool = subject()
    await pool.run(tasks.leave_a_thread_holding_the_gil, tmp_path / "go", tmp_path / "started")
    (tmp_path / "go").touch()
    pid = await noted(tmp_path / "started")
    assert await pool.run(os.getpid) != pid


@ways("plain", "executor")
async def test_an_argument_whose_finalizer_blocks_does_not_hang_the_next_call(subject, impatient):
    pool = subject()
    assert await pool.run(bool, tasks.LoadsAs(tasks.SlowToFree))
    await pool.still_serves()


@ways("plain", "concurrent")
@pytest.mark.parametrize("task", [tasks.raise_beside_a_finalizer, tasks.raise_slow_to_print])
async def test_a_timeout_covers_the_code_that_an_error_sets_off(subject, task, monkeypatch):
    monkeypatch.setattr("glasspool._timeouts.ANSWER_WAIT", 60)  # It does not hold the GIL.
    pool = subject(kill_timeout=0, start_timeout=None)
    with pytest.raises(TaskTimeoutError) as caught:
        await pool.run(task, timeout=0.2)
    assert "# blocking for good" in caught.value.stack
    await pool.still_serves()


@ways("concurrent")
async def test_a_worker_that_may_be_killed_takes_no_new_task(subject, tmp_path):
    pool = subject(kill_timeout=0.3)
    async with background(pool.run, tasks.hold, tmp_path / "doomed"):
        doomed = await noted(tmp_path / "doomed")
    assert await pool.run(os.getpid) != doomed


@ways("concurrent")
async def test_a_task_that_cannot_start_beside_another_is_refused_not_timed_out(subject, tmp_path):
    pool = subject(max_queue_wait=1)
    await pool.ready()
    async with background(pool.run, tasks.hold, tmp_path / "neighbour"):
        await stop(await noted(tmp_path / "neighbour"))
        with pytest.raises(QueueWaitError):
            await pool.run(int, timeout=0.05)
