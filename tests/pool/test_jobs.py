"""Listing tasks, aborting one, and what a task can report and learn of itself."""

import functools
import subprocess
import sys
import threading
import time

import anyio
import numpy as np
import pytest

import glasspool
from glasspool import Executor, Progress, TaskAbortedError, WorkerInfo, labels, report_progress
from support import job_tasks, tasks
from support.calls import assert_books_balance, calls_to, one_loop
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


@one_loop
async def test_tasks_lists_what_runs_and_what_waits(make_pool, tmp_path):
    pool = make_pool()
    assert pool.tasks() == []
    async with calls_to(pool, tmp_path) as calls:
        with labels(job=1):
            held = await calls.hold()
        waiting = await calls.run(abs, 1)
        running, queued = await anyio.to_thread.run_sync(pool.tasks)
        assert (running.name, running.labels) == ("support.tasks.hold", {"job": "1"})
        assert (running.state, running.worker, running.progress) == ("running", 0, None)
        assert (queued.state, queued.worker, queued.running_for) == ("queued", None, 0)
        assert running.age > queued.age > 0
        assert [task.id for task in pool.stats().workers[0].tasks] == [running.id]
        held.gate.open()
        await waiting
    assert pool.tasks() == []


async def test_abort_stops_a_running_task_and_a_waiting_one_never_runs(make_pool, tmp_path):
    recorder = Recorder(pool := make_pool(kill_timeout=0))
    async with calls_to(pool, tmp_path) as calls:
        with labels(job=1):
            held = await calls.hold()
            waiting = await calls.run(tasks.touch, tmp_path / "ran")
        spared = await calls.run(abs, -1)
        running, queued, _ = pool.tasks()
        assert pool.abort(queued.id) is True
        assert pool.abort(queued.id) is False
        assert await anyio.to_thread.run_sync(pool.abort, running.id) is True
        for call, task in (held, running), (waiting, queued):
            with pytest.raises(TaskAbortedError) as caught:
                await call
            assert (caught.value.task_id, caught.value.labels) == (task.id, {"job": "1"})
            assert recorder.of("task:finished", task_id=task.id, outcome="cancelled")
        assert await spared == 1
    assert not (tmp_path / "ran").exists()
    assert recorder.of("worker:exit", reason="cancelled")
    await pool.close()
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_an_unknown_id_aborts_nothing(make_pool, tmp_path):
    pool, other = make_pool(), make_pool()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        [task] = pool.tasks()
        assert [pool.abort(0), pool.abort(task.id + 1), other.abort(task.id)] == [False] * 3
        with pytest.raises(TypeError, match="task_id must be a whole number"):
            pool.abort(str(task.id))
        held.gate.open()
        await held


@one_loop
@pytest.mark.parametrize("event", ["task:queued", "task:started", "task:progress"])
async def test_a_listener_can_abort_and_a_task_that_stops_keeps_its_worker(
    make_pool, tmp_path, event
):
    recorder = Recorder(pool := make_pool(kill_timeout=60))
    unsubscribe = pool.on(event, lambda event: pool.abort(event.task_id))
    with pytest.raises(TaskAbortedError):
        await pool.run(job_tasks.count_to, 1, tasks.Gate(tmp_path))
    unsubscribe()
    assert await pool.run(abs, -1) == 1
    assert len(recorder.of("worker:ready")) == 1


@one_loop
async def test_aborting_a_stream_raises_in_its_reader(make_pool):
    pool = make_pool()
    async with pool.stream(range, 10**9) as items:
        assert await anext(items) == 0
        assert pool.abort(pool.tasks()[0].id)
        with pytest.raises(TaskAbortedError):
            [item async for item in items]


@one_loop
async def test_an_abort_costs_a_map_one_item(make_pool, tmp_path):
    pool = make_pool()
    pool.on("task:progress", lambda event: pool.abort(event.task_id))
    fn = functools.partial(job_tasks.stop_at, 3000, tasks.Gate(tmp_path))
    results = await pool.map(fn, range(5000), return_exceptions=True)
    assert isinstance(results[3000], TaskAbortedError)
    assert results[:3000] + results[3001:] == [*range(3000), *range(3001, 5000)]
    with pytest.raises(TaskAbortedError):
        await pool.map(fn, range(5000))


def test_an_executor_lists_and_aborts_a_task_as_soon_as_it_is_submitted(launcher, tmp_path):
    with Executor(1, launcher=launcher) as executor:
        assert (executor.tasks(), executor.abort(1)) == ([], False)
        for _ in range(20):
            future = executor.submit(job_tasks.count_to, 1, tasks.Gate(tmp_path))
            assert [task.id for task in executor.tasks()] == [future.task_id]
            assert executor.abort(future.task_id) is True
            assert (executor.tasks(), executor.abort(future.task_id)) == ([], False)
            assert isinstance(future.exception(), TaskAbortedError)
    assert executor.abort(future.task_id) is False


def test_an_executor_answers_while_a_callback_holds_up_its_thread(tmp_path):
    blocked, release = threading.Event(), threading.Event()
    with Executor(1) as executor:
        executor.on("task:finished", lambda _: blocked.set() or release.wait())
        executor.submit(abs, 1)
        blocked.wait()
        future = executor.submit(job_tasks.count_to, 1, tasks.Gate(tmp_path))
        listed, answer = executor.tasks(), executor.abort(future.task_id)
        release.set()
        assert isinstance(future.exception(), TaskAbortedError)
    assert ([(task.id, task.state) for task in listed], answer) == (
        [(future.task_id, "queued")],
        True,
    )


@one_loop
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_the_last_progress_arrives_whether_the_task_ends_or_goes_quiet(
    make_pool, tmp_path, concurrency
):
    recorder = Recorder(pool := make_pool(concurrency=concurrency))
    await pool.run(job_tasks.count_to, 50)
    last, finished = recorder.events[-2:]
    assert (last.done, last.total, last.task_id) == (50, 50, finished.task_id)
    async with calls_to(pool) as calls:
        with labels(job=1):
            await calls.run(job_tasks.count_to, 70, tasks.Gate(tmp_path))
        assert (await recorder.wait("task:progress", done=70)).labels == {"job": "1"}
        assert pool.tasks()[0].progress == Progress(70, 70)


@one_loop
async def test_progress_is_published_at_most_ten_times_a_second(make_pool):
    recorder = Recorder(pool := make_pool())
    done = await pool.run(job_tasks.count_for, 0.9)
    reports = [event.done for event in recorder.of("task:progress")]
    assert reports == sorted(set(reports))
    assert reports[-1] == done
    assert len(reports) <= 10 * max(recorder.of("task:finished")[0].duration, 1)


@one_loop
@pytest.mark.local_only
async def test_reports_that_waited_for_a_blocked_loop_are_published_as_one(make_pool, tmp_path):
    recorder = Recorder(pool := make_pool())

    def job():
        job_tasks.count_for(0.5)
        tasks.touch(tmp_path / "ended")

    def block(_):
        while not (tmp_path / "ended").exists():
            time.sleep(0.01)

    pool.on("task:progress", block)
    await pool.run(job)
    assert len(recorder.of("task:progress")) <= 3


@one_loop
async def test_progress_takes_any_finite_number_and_nothing_else(make_pool):
    recorder = Recorder(pool := make_pool())
    await pool.run(report_progress, np.int64(3), np.float32(4.5))
    [event] = recorder.of("task:progress")
    assert (repr(event.done), repr(event.total)) == ("3", "4.5")
    with pytest.raises(TypeError, match="a number as done, not str"):
        await pool.run(report_progress, "3")
    with pytest.raises(ValueError, match="finite number as total, not nan"):
        await pool.run(report_progress, 3, float("nan"))


def test_outside_a_worker_progress_is_ignored_and_there_is_no_info():
    assert report_progress(1, 2) is None
    for info in glasspool.task_info, glasspool.worker_info:
        with pytest.raises(RuntimeError, match="exists only inside"):
            info()


@one_loop
async def test_a_task_knows_its_id_name_and_labels(make_pool):
    recorder = Recorder(pool := make_pool("support.job_tasks", concurrency=2))
    targets = job_tasks.describe, "describe", job_tasks.describe_later
    with labels(job=1):
        seen = [await pool.run(fn) for fn in targets]
        seen += await pool.map(functools.partial(job_tasks.describe), [1])
    seen.append(await pool.run(lambda: glasspool.task_info()))
    assert [(info.id, info.name, info.labels) for info in seen] == [
        (event.task_id, event.task, event.labels) for event in recorder.of("task:finished")
    ]


def test_a_task_of_a_script_has_the_name_that_its_events_have(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import glasspool\n"
        "def job(): return glasspool.task_info().name\n"
        "if __name__ == '__main__': print(glasspool.Executor(1).run(job))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "__main__.job\n"


@one_loop
async def test_a_worker_knows_its_slot_from_the_start_and_so_does_its_replacement(make_pool):
    options = {"env": {"READ_WORKER_INFO": "1"}, "initializer": glasspool.worker_info}
    pool = make_pool("support.job_tasks", name="ocr", size=2, max_tasks_per_worker=1, **options)
    recorder = Recorder(pool)
    await pool.ready()
    for fn in [glasspool.worker_info, glasspool.worker_state, job_tasks.at_import] * 2:
        info = await pool.run(fn)
        assert info == WorkerInfo(recorder.of("task:finished")[-1].worker, "ocr")
