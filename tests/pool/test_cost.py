"""The `cpu` and `memory` of `task:finished`."""

import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import anyio
import pytest

from glasspool import PoolError, QueueFullError
from glasspool._platform.system import LINUX
from support import cost_tasks as fns
from support.calls import calls_to, frees_memory_at_once, one_loop, until
from support.cost_tasks import MB
from support.recorder import Recorder

pytestmark = [pytest.mark.anyio, one_loop]
linux_only = pytest.mark.skipif(not LINUX, reason="other systems cannot measure it")


def last(recorder):
    return recorder.of("task:finished")[-1]


async def crash_beside_a_neighbour(pool):
    async def run(*call):
        with pytest.raises(PoolError):
            await pool.run(*call)

    async with anyio.create_task_group() as group:
        group.start_soon(run, fns.wait_for_neighbour)
        group.start_soon(run, fns.beside, fns.spend, 0.02, 0, "crash")


def has_progress(pool):
    return any(task.progress for task in pool.tasks())


@pytest.mark.parametrize("concurrency", [1, 2])
@pytest.mark.parametrize("then", ["return", "raise"])
async def test_each_task_has_its_own_cost(make_pool, concurrency, then):
    pool = make_pool(concurrency=concurrency)
    recorder = Recorder(pool)
    with suppress(ValueError):
        await pool.run(fns.spend, 0.05, 80, then)
    await pool.run(time.sleep, 0.02)
    spent, slept = recorder.of("task:finished")
    assert spent.cpu >= 0.05 and slept.cpu < 0.015
    assert 80 * MB < spent.memory < 120 * MB
    assert 0 < slept.memory < 40 * MB if LINUX else slept.memory is None


@linux_only
@pytest.mark.local_only
@frees_memory_at_once
async def test_a_large_argument_or_result_is_not_the_next_tasks_memory(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    await pool.run(bytes.upper, b"x" * (50 * MB))
    await pool.run(time.sleep, 0.02)
    large, slept = recorder.of("task:finished")
    assert large.memory > 90 * MB and slept.memory < 40 * MB


async def test_a_task_that_never_started_cost_nothing(make_pool, tmp_path):
    pool = make_pool(max_queue=0)
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        with pytest.raises(QueueFullError):
            await pool.run(abs, 1)
        assert (last(recorder).cpu, last(recorder).memory) == (0.0, None)
        held.gate.open()


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_tiny_tasks_are_charged_without_being_measured(make_pool, concurrency):
    pool = make_pool(concurrency=concurrency)
    recorder = Recorder(pool)
    await pool.map(abs, range(200), chunksize=1)
    finished = recorder.of("task:finished")
    assert sum(event.cpu > 0 for event in finished) > 150
    assert sum(event.memory is None for event in finished) > 150


@pytest.mark.parametrize("chunksize", [None, 7])
async def test_the_chunks_of_a_map_add_up_to_its_cpu_time(make_pool, chunksize):
    pool = make_pool("support.cost_tasks")
    recorder = Recorder(pool)
    await pool.map(fns.burn, [0.002] * 100, chunksize=chunksize)
    assert 0.2 <= sum(event.cpu for event in recorder.of("task:finished")) < 0.3


async def test_a_tiny_task_makes_no_system_call_for_its_cost(monkeypatch):
    from glasspool._worker import meter

    readings, now = [], 100.0
    monkeypatch.setattr(meter, "monotonic", lambda: now)
    monkeypatch.setattr(meter, "process_time", lambda: readings.append(now) or 0.0)
    monkeypatch.setattr(meter.memory, "is_stale", False)
    for name in "reset", "peak":
        monkeypatch.setattr(meter.memory, name, pytest.fail)
    subject, task = meter.Meter(channel=None), object()
    for _ in range(1000):
        subject.start(task)
        now += 5e-6
        assert subject.stop(task, now) == (pytest.approx(5e-6), b"")
    assert len(readings) <= 5e-3 / meter.READ_EVERY


@linux_only
@pytest.mark.parametrize("then", ["wait", "hold the GIL"])
@pytest.mark.local_only
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_cancelled_task_has_its_cost(make_pool, concurrency, then):
    pool = make_pool(concurrency=concurrency, kill_timeout=0.05)
    recorder = Recorder(pool)
    await pool.run(fns.spend, 0.3, 150)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, fns.spend, 0.1, 60, then)
        await until(lambda: has_progress(pool))
        group.cancel_scope.cancel()
    event = last(recorder)
    assert event.outcome == "cancelled" and 0.1 <= event.cpu <= event.duration + 0.02
    assert 60 * MB < event.memory < 100 * MB


@pytest.mark.parametrize(("concurrency", "then"), [(1, "wait"), (2, "wait"), (1, "hold the GIL")])
async def test_a_task_that_timed_out_has_its_cost(make_pool, concurrency, then):
    pool = make_pool(concurrency=concurrency, kill_timeout=0.05)
    recorder = Recorder(pool)
    await pool.run(fns.spend, 0.2)
    with pytest.raises(TimeoutError):
        await pool.run(fns.spend, 0.03, 20, then, timeout=0.6)
    event = last(recorder)
    assert 0.03 <= event.cpu < (0.2 if then == "wait" else event.duration + 0.02)
    assert not LINUX or 20 * MB < event.memory < 60 * MB


@linux_only
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_task_that_crashed_has_its_cost(make_pool, concurrency):
    pool = make_pool(concurrency=concurrency)
    recorder = Recorder(pool)
    await pool.run(fns.spend, 0.3, 150)
    with pytest.raises(PoolError):
        await pool.run(fns.spend, 0.05, 60, "crash")
    event = last(recorder)
    assert event.outcome == "crash" and 0.05 <= event.cpu <= event.duration + 0.02
    assert 60 * MB < event.memory < 100 * MB


@linux_only
async def test_a_crash_is_not_charged_for_an_earlier_tasks_command(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    command = "import time; x = b'x' * (100 << 20)\nwhile time.process_time() < 0.2: pass"
    await pool.run(subprocess.check_call, [sys.executable, "-c", command])
    with pytest.raises(PoolError):
        await pool.run(fns.spend, 0.01, 0, "crash")
    assert 0.01 <= last(recorder).cpu < 0.15 and last(recorder).memory is None


async def test_a_cost_that_cannot_be_known_is_none(make_pool, timing):
    timing.check_interval = 60  # So that the pool does not ask in time.
    pool = make_pool(concurrency=2)
    recorder = Recorder(pool)
    await crash_beside_a_neighbour(pool)
    assert {(event.cpu, event.memory) for event in recorder.of("task:finished")} == {(None, None)}


@linux_only
@pytest.mark.local_only
async def test_tasks_cancelled_in_a_shared_worker_have_their_own_cost(make_pool, timing, tmp_path):
    timing.check_interval = 0.02
    pool = make_pool("support.cost_tasks", concurrency=2)
    recorder, go = Recorder(pool), tmp_path / "go"
    await pool.ready()
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, fns.spend, 0, 0, "wait")
        group.start_soon(pool.run, fns.spend_when_told, go, 0.3)
        running = pool._core.driver.scheduler.unfinished.values()
        await until(lambda: sum(bool(task.cost_known_at) for task in running) == 2)
        timing.check_interval = 60  # So that no report has the work that follows.
        go.touch()
        await until(lambda: all(task.progress for task in running))
        group.cancel_scope.cancel()
    waited, worked = sorted(recorder.of("task:finished"), key=lambda event: event.task_id)
    assert waited.cpu < 0.1 and 0.27 < worked.cpu < 0.45


@linux_only
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_long_task_that_is_cancelled_has_its_cost(make_pool, timing, concurrency):
    timing.check_interval = 0.02
    pool = make_pool(concurrency=concurrency)
    recorder = Recorder(pool)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, fns.spend, 0.1, 60, "wait")
        await until(lambda: has_progress(pool))
        (task,) = pool._core.driver.scheduler.unfinished.values()
        while (task.cost_so_far(time.monotonic() + 0.1)[0] or 0) < 0.1:
            await anyio.sleep(0.005)
        group.cancel_scope.cancel()
    assert last(recorder).cpu >= 0.1 and 60 * MB < last(recorder).memory < 100 * MB


@pytest.mark.parametrize("waiter", [fns.wait_for_neighbour, fns.wait_for_neighbour_async])
@pytest.mark.parametrize(
    "worker", [partial(fns.beside, fns.burn, 0.2), partial(fns.burn_in_subtasks, 0.1)]
)
async def test_a_waiting_task_is_not_charged_for_its_neighbour(make_pool, waiter, worker):
    pool = make_pool("support.cost_tasks", concurrency=2)
    recorder = Recorder(pool)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, waiter)
        group.start_soon(pool.run, worker)
    cpu = {"wait_for" in event.task: event.cpu for event in recorder.of("task:finished")}
    assert cpu[True] < 0.08 and 0.2 <= cpu[False] < 0.3


@pytest.mark.local_only
async def test_async_tasks_are_measured_on_a_loop_of_the_programs_choice(make_pool):
    pool = make_pool(concurrency=2, initializer=fns.use_uvloop)
    recorder = Recorder(pool)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, fns.wait_for_neighbour_async)
        group.start_soon(pool.run, fns.burn_in_subtasks, 0.05)
    assert await pool.run(fns.name_of_loop) == "uvloop"
    assert max(event.cpu for event in recorder.of("task:finished")) >= 0.1


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_task_alone_in_its_worker_is_charged_for_its_threads(make_pool, concurrency):
    pool = make_pool(concurrency=concurrency)
    recorder = Recorder(pool)
    await pool.run(fns.burn_in_thread, 0.05)
    assert last(recorder).cpu >= 0.05


@linux_only
async def test_threads_among_neighbours_make_the_cpu_time_unknown(make_pool):
    pool = make_pool("support.cost_tasks", concurrency=2)
    recorder = Recorder(pool)
    async with anyio.create_task_group() as group:
        group.start_soon(pool.run, fns.wait_for_neighbour)
        group.start_soon(pool.run, fns.beside, fns.burn_in_thread, 0.1)
    assert [event.cpu for event in recorder.of("task:finished")] == [None, None]


@linux_only
@pytest.mark.parametrize("then", ["return", "crash"])
async def test_work_between_tasks_is_not_charged_to_the_next(make_pool, tmp_path, then):
    pool = make_pool()
    recorder, go, done = Recorder(pool), tmp_path / "go", tmp_path / "done"
    await pool.run(fns.leave_a_thread, go, done)
    go.touch()
    await until(done.exists)
    with suppress(PoolError):
        await pool.run(fns.spend, 0.01, 0, then)
    assert 0.01 <= last(recorder).cpu < 0.1 and last(recorder).memory < 40 * MB


@linux_only
@pytest.mark.parametrize("then", ["return", "crash"])
async def test_batched_items_share_the_cpu_time_and_have_the_same_peak(make_pool, then):
    pool = make_pool()
    recorder, spend = Recorder(pool), pool.batched(fns.spend_on_batch, max_size=2, max_wait=60)

    async def item():
        with suppress(PoolError):
            await spend((0.1, 60, then))

    async with anyio.create_task_group() as group:
        group.start_soon(item)
        group.start_soon(item)
    one, other = recorder.of("task:finished")
    assert 0.05 <= one.cpu == other.cpu and 60 * MB < one.memory == other.memory


@linux_only
@pytest.mark.local_only
async def test_pages_shared_with_the_template_are_left_out(make_pool, tmp_path, monkeypatch):
    (tmp_path / "big_model.py").write_text("weights = b'x' * (100 << 20)")
    monkeypatch.syspath_prepend(tmp_path)
    pool = make_pool(preload=["big_model"])
    recorder = Recorder(pool)
    await pool.run(fns.spend, 0.01, 30)
    with pytest.raises(PoolError):
        await pool.run(fns.spend, 0.01, 30, "crash")
    assert all(30 * MB < event.memory < 70 * MB for event in recorder.of("task:finished"))
