"""Workers that die, at any point in their life."""

import os
import signal
import sys

import anyio
import psutil
import pytest
from faults import tasks
from faults.harness import background, gather, noted, numbers_in, outcome, until, ways

from glasspool import WorkerCrashError

pytestmark = pytest.mark.anyio

LARGE = 50 << 20


async def test_each_kind_of_death_fails_one_call_and_says_how(subject):
    pool = subject()
    for call, cause, code, name in [
        ((os._exit, 3), "exit", 3, None),
        ((os._exit, 0), "exit", 0, None),
        ((tasks.segfault,), "signal", None, "SIGSEGV"),
        ((tasks.abort,), "signal", None, "SIGABRT"),
        ((tasks.signal_self, 9), "signal", None, "SIGKILL"),
    ]:
        with pytest.raises(WorkerCrashError) as caught:
            await pool.run(*call)
        error = caught.value
        assert (error.cause, error.exit_code, error.signal) == (cause, code, name)
        if name in ("SIGSEGV", "SIGABRT"):
            assert "# faulting" in error.stack
        await pool.still_serves()
    assert len(pool.of("worker:crash")) == pool.stats().failed == 5


@ways("plain", "ahead", "executor")
async def test_a_crash_amid_a_backlog_costs_one_task_and_runs_none_twice(subject, tmp_path):
    pool, log = subject(size=2), tmp_path / "log"
    await pool.ready()
    calls = [(os._exit, 1) if n % 25 == 7 else (tasks.note, log, n) for n in range(100)]
    results = await gather(*(pool.run(*call) for call in calls))
    assert [n for n, result in enumerate(results) if result is not None] == [7, 32, 57, 82]
    assert sorted(numbers_in(log)) == [n for n in range(100) if n % 25 != 7]


async def test_killing_a_busy_worker_spares_the_others(subject, tmp_path):
    pool, release = subject(size=2), tmp_path / "release"
    await pool.ready()
    async with background(pool.run, tasks.hold, tmp_path / "a", release) as spared:
        survivor = await noted(tmp_path / "a")
        await until(lambda: pool.stats().running == 1 and not pool.stats().queued)
        async with background(pool.run, tasks.hold, tmp_path / "b") as hit:
            os.kill(await noted(tmp_path / "b"), signal.SIGKILL)
            await until(lambda: hit)
        release.touch()
        await until(lambda: spared)
    assert (hit[0].signal, spared) == ("SIGKILL", [survivor])


@pytest.mark.parametrize("size", [0, 4 << 20])
async def test_a_call_sent_to_a_worker_that_died_idle_goes_to_the_next(subject, size):
    pool = subject()
    await pool.ready()
    (pid,) = await pool.idle()
    os.kill(pid, signal.SIGKILL)
    assert await pool.run(len, bytes(size)) == size
    assert [(event.pid, event.tasks) for event in pool.of("worker:crash")] == [(pid, ())]


async def test_a_worker_killed_while_starting_costs_no_task(subject, tmp_path):
    started, release = tmp_path / "started", tmp_path / "release"
    pool = subject(initializer=tasks.hold, initargs=(started, release))
    async with background(pool.run, tasks.echo, "kept") as result:
        os.kill(await noted(started), signal.SIGKILL)
        await noted(started, 2)
        release.touch()
        await until(lambda: result)
    assert result == ["kept"]


async def test_death_while_a_large_argument_or_result_is_handled_costs_that_call(subject):
    pool = subject()
    with pytest.raises(WorkerCrashError, match="code 8"):
        await pool.run(len, [bytes(LARGE // 2), tasks.LoadsAs(os._exit, 8), bytes(LARGE // 2)])
    with pytest.raises(WorkerCrashError, match="code 9"):
        await pool.run(tasks.fatal_result, LARGE)
    await pool.still_serves()


@ways("plain", "concurrent", "executor")
async def test_a_large_message_cut_off_by_death_arrives_whole_or_not_at_all(subject):
    pool, payload = subject(backoff=lambda _: 0), b"r" * LARGE
    for count, delay in enumerate((0.002, 0.02)):
        result = await outcome(pool.run(tasks.die_soon, delay, LARGE))
        assert isinstance(result, WorkerCrashError) or result == payload
        await pool.event("worker:crash", 2 * count + 1)
        (pid,) = await pool.idle()
        async with background(pool.run, len, payload) as sent:
            await anyio.sleep(delay)
            os.kill(pid, signal.SIGKILL)
            await until(lambda: sent)
        assert isinstance(sent[0], WorkerCrashError) or sent == [LARGE]
        await pool.event("worker:crash", 2 * count + 2)
    assert await pool.run(len, payload) == LARGE


async def test_death_is_seen_though_another_process_holds_the_pipes(subject, tmp_path):
    pool = subject()
    async with background(pool.run, tasks.fork_a_sleeper, tmp_path / "pid", os._exit, 4) as result:
        sleeper = psutil.Process(await noted(tmp_path / "pid"))
        try:
            await until(lambda: result)
            assert result[0].exit_code == 4
            await pool.still_serves()
        finally:
            if sleeper.is_running():
                sleeper.kill()


async def test_a_stopped_worker_times_out_and_is_replaced(subject):
    pool = subject(kill_timeout=0.02)
    await pool.ready()
    with pytest.raises(TimeoutError):
        await pool.run(tasks.signal_self, int(signal.SIGSTOP), timeout=0.1)
    await pool.event("worker:exit", reason="timeout")
    await pool.still_serves()


@pytest.mark.skipif(sys.platform != "linux", reason="sets the priority of one thread")
@ways("concurrent")
async def test_a_crash_shows_its_line_while_another_task_gets_its_thread(subject, tmp_path):
    pool = subject()
    async with background(pool.run, tasks.abort_at_next_thread, tmp_path / "log") as crashed:
        await noted(tmp_path / "log")
        await outcome(pool.run(int))
        await until(lambda: crashed)
    assert "# faulting" in crashed[0].stack


@ways("concurrent")
async def test_a_crash_shows_its_line_among_more_threads_than_a_dump_holds(subject, tmp_path):
    pool, release = subject(concurrency=121), tmp_path / "release"
    async with background(pool.run, tasks.abort_after, tmp_path / "first", release) as crashed:
        await noted(tmp_path / "first")
        others = [pool.run(tasks.note_and_sleep, tmp_path / "others") for _ in range(120)]
        async with background(gather, *others):
            await noted(tmp_path / "others", 120)
            release.touch()
            await until(lambda: crashed)
    assert "# faulting" in crashed[0].stack
