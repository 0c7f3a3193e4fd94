"""Workers that are alive, but should be given no task."""

import dataclasses
import os
import signal
import sys

import anyio
import psutil
import pytest
from faults import tasks
from faults.harness import background, gather, noted, until, ways

from glasspool import QueueWaitError, TaskTimeoutError, WorkerCrashError

pytestmark = pytest.mark.anyio


@pytest.fixture
def impatient(subject):
    """Makes pools that soon see that a worker does not respond."""

    def make(**options):
        pool = subject(**options)
        timing = pool.pool._core.timing
        timing.check_interval = timing.claim_wait = 0.02
        return pool

    return make


async def ready_with_a_short_limit(pool):
    """Only the wait for a worker that does not respond is cut, and not that for a start."""
    await pool.ready()
    stalls = pool.pool._core.driver.scheduler._stalls
    stalls._rules = dataclasses.replace(stalls._rules, start_timeout=0.4)


async def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


async def stopped_worker(pool):
    await ready_with_a_short_limit(pool)
    [pid] = await pool.idle()
    await stop(pid)
    return pid


@pytest.mark.parametrize("timeout", [None, 0.2])
async def test_a_stopped_worker_is_replaced_and_costs_no_task(impatient, timeout):
    pool = impatient()
    pid = await stopped_worker(pool)
    assert await pool.run(os.getpid, timeout=timeout) != pid
    crash = await pool.event("worker:crash", pid=pid)
    assert (crash.cause, crash.tasks) == ("killed", ())
    assert "took up no task" in crash.stack


@ways("plain", "concurrent")
async def test_it_is_replaced_even_if_every_caller_gives_up_first(impatient):
    pool = impatient()
    pid = await stopped_worker(pool)
    with anyio.fail_after(60):
        while not pool.of("worker:crash", pid=pid):
            with anyio.move_on_after(0.05):
                await pool.run(int)
    await pool.still_serves()


@pytest.mark.skipif("t" in sys.abiflags, reason="a free-threaded build has no GIL to hold")
@ways("plain", "concurrent")
async def test_a_thread_that_is_left_holding_the_gil_costs_no_task(impatient, tmp_path):
    pool = impatient()
    await ready_with_a_short_limit(pool)
    await pool.run(tasks.leave_a_thread_holding_the_gil, tmp_path / "go", tmp_path / "started")
    (tmp_path / "go").touch()
    pid = await noted(tmp_path / "started")
    assert await pool.run(os.getpid) != pid


@ways("plain", "executor")
async def test_an_argument_whose_finalizer_blocks_does_not_hang_the_next_call(impatient):
    pool = impatient()
    await ready_with_a_short_limit(pool)
    assert await pool.run(bool, tasks.LoadsAs(tasks.SlowToFree))
    await pool.still_serves()


@ways("plain", "concurrent")
@pytest.mark.parametrize("task", [tasks.raise_beside_a_finalizer, tasks.raise_slow_to_print])
async def test_a_timeout_covers_the_code_that_an_error_sets_off(subject, task):
    pool = subject(kill_timeout=0, start_timeout=None)
    pool.pool._core.timing.answer_wait = 60  # It does not hold the GIL.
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


@ways("plain", "concurrent")
async def test_a_worker_that_returns_in_time_is_kept_and_others_serve_meanwhile(impatient):
    pool = impatient(size=2)
    await pool.ready()
    slow, other = await pool.idle()
    await stop(slow)
    assert set(await gather(*(pool.run(os.getpid) for _ in range(6)))) == {other}
    os.kill(slow, signal.SIGCONT)
    with anyio.fail_after(60):
        while slow not in await gather(pool.run(os.getpid), pool.run(os.getpid)):
            pass
    assert not pool.of("worker:crash")


@ways("plain", "executor")
async def test_a_temporary_worker_serves_until_the_only_one_returns(impatient):
    pool = impatient()
    pool.pool._core.timing.held_by_unresponsive = 0.05
    await pool.ready()
    [own] = await pool.idle()
    await stop(own)
    lent = await pool.run(os.getpid)
    os.kill(own, signal.SIGCONT)
    assert (await pool.event("worker:exit", pid=lent)).worker == 1
    assert await pool.run(os.getpid) == own


@ways("concurrent")
@pytest.mark.skipif(not hasattr(os, "waitid"), reason="needs os.waitid")
async def test_a_stopped_worker_that_has_claimed_a_task_is_replaced(impatient, tmp_path):
    pool = impatient()
    await ready_with_a_short_limit(pool)
    async with background(pool.run, tasks.hold, tmp_path / "claimed") as claimed:
        await stop(pid := await noted(tmp_path / "claimed"))
        assert await pool.run(os.getpid) != pid
        await until(lambda: claimed)
    assert isinstance(claimed[0], WorkerCrashError)
