"""The order in which tasks start, and both kinds of refusal."""

import time

import pytest

from glasspool import QueueFullError, QueueWaitError, RejectedError
from support import tasks
from support.calls import calls_to, lines, one_loop
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


class MustNotBePickled:
    def __reduce__(self):
        raise AssertionError("a refused task was serialized")


async def test_higher_priority_starts_first_and_equals_keep_their_order(make_pool, tmp_path):
    log = tmp_path / "log"
    async with calls_to(make_pool(), tmp_path) as calls:
        held = await calls.hold()
        priorities = {"a": 0, "b": -1, "c": 5, "d": 0, "e": 5, "f": 1}
        pending = [await calls.run(tasks.step, log, k, priority=p) for k, p in priorities.items()]
        held.gate.open()
        assert [await call for call in pending] == list("abcdef")
    assert lines(log) == list("cefadb")


@pytest.mark.parametrize("max_queue", [0, 2])
async def test_a_full_queue_refuses_before_serializing(make_pool, tmp_path, max_queue):
    pool = make_pool(name="busy", max_queue=max_queue)
    recorder = Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        queued = [await calls.run(tasks.echo, n) for n in range(max_queue)]
        with pytest.raises(QueueFullError, match=f"'busy'.*max_queue={max_queue}") as caught:
            await pool.run(tasks.echo, MustNotBePickled(), priority=9)
        held.gate.open()
        await held
        assert [await call for call in queued] == list(range(max_queue))
    assert isinstance(caught.value, RejectedError)
    assert caught.value.reason == "queue-depth"
    assert caught.value.retry_after > 0
    (event,) = recorder.of("worker:rejected", task="support.tasks.echo", reason="queue-depth")
    assert (event.queue_depth, event.max_queue, event.projected_wait) == (max_queue,) * 2 + (None,)
    (finished,) = recorder.of("task:finished", task_id=event.task_id)
    assert (finished.outcome, finished.worker, finished.duration) == ("rejected", None, 0)
    assert (finished.error.type_name, finished.error.reason) == ("QueueFullError", "queue-depth")
    assert recorder.of("task:queued", task_id=event.task_id) == []
    assert await pool.run(tasks.echo, "served") == "served"
    assert pool.stats().rejected == 1


@one_loop
@pytest.mark.parametrize("options", [{"size": 2}, {"concurrency": 2}, {"size": 2, "min_size": 0}])
async def test_tasks_that_starting_workers_will_take_are_not_queued(make_pool, tmp_path, options):
    gate = tasks.Gate(tmp_path)
    pool = make_pool(max_queue=1, initializer=tasks.hold, initargs=(gate,), **options)
    async with calls_to(pool) as calls:
        admitted = [await calls.run(tasks.echo, n) for n in range(3)]
        with pytest.raises(QueueFullError):
            await pool.run(tasks.echo)
        gate.open()
        assert [await call for call in admitted] == [0, 1, 2]


@one_loop
@pytest.mark.parametrize(("options", "refused"), [({}, 6), ({"max_queue": None}, 0)])
async def test_the_queue_holds_1024_unless_unbounded(make_pool, tmp_path, options, refused):
    pool = make_pool(**options)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        for _ in range(1030):
            await calls.run(tasks.echo)
        assert (pool.stats().queued, pool.stats().rejected) == (1030 - refused, refused)


async def test_cancelling_a_queued_task_makes_room(make_pool, tmp_path):
    async with calls_to(make_pool(max_queue=1), tmp_path) as calls:
        held = await calls.hold()
        await (await calls.run(tasks.echo)).cancel()
        admitted = await calls.run(tasks.echo, "admitted")
        held.gate.open()
        assert await admitted == "admitted"


async def test_a_task_that_waits_too_long_leaves_the_queue_unrun(make_pool, tmp_path):
    pool = make_pool(max_queue_wait=0.05, timeout=600)
    recorder = Recorder(pool)
    await pool.ready()
    async with calls_to(pool, tmp_path) as calls:
        held = await calls.hold()
        with pytest.raises(QueueWaitError, match=r"max_queue_wait=0\.05") as caught:
            await pool.run(tasks.step, tmp_path / "log", "ran")
        assert pool.stats().queued == 0
        held.gate.open()
        await held
    await pool.close()
    assert lines(tmp_path / "log") == []
    assert (caught.value.reason, caught.value.retry_after) == ("queue-wait", 0.05)
    (event,) = recorder.of("worker:rejected", reason="queue-wait", projected_wait=None)
    # With no evidence it was admitted, whatever the timeout of the task in front.
    assert recorder.of("task:queued", task_id=event.task_id)
    assert recorder.of("task:finished", outcome="rejected")[0].wait >= 0.05


@one_loop
async def test_measured_run_times_refuse_at_once_by_name_and_priority(make_pool, tmp_path):
    pool = make_pool(max_queue_wait=0.3)
    recorder = Recorder(pool)
    await pool.ready()
    await pool.run(time.sleep, 0.31)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        # Started together, so that none of them has time to expire.
        _, _, refused, _ = await calls.together(
            lambda: pool.run(tasks.echo),
            lambda: pool.run(time.sleep, 0),
            lambda: pool.run(tasks.add, MustNotBePickled(), 1),
            lambda: pool.run(tasks.multiply, 1, priority=1),
        )
        with pytest.raises(QueueWaitError) as caught:
            await refused
    assert caught.value.retry_after >= 0.3
    (event,) = [event for event in recorder.of("worker:rejected") if event.projected_wait]
    assert (event.task, event.queue_depth) == ("support.tasks.add", 2)
    assert event.projected_wait >= 0.31
    assert [event.task for event in recorder.of("task:queued")][2:] == [
        "support.tasks.echo",
        "time.sleep",
        "support.tasks.multiply",
    ]


@one_loop
async def test_a_free_worker_never_refuses(make_pool):
    pool = make_pool(max_queue=0, max_queue_wait=1e-6)
    await pool.ready()
    await pool.run(time.sleep, 0.05)
    for _ in range(20):
        await pool.run(time.sleep, 0)
    assert (pool.stats().completed, pool.stats().rejected) == (21, 0)
