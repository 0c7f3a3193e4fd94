"""Labels: on every interface's tasks, and on their events and errors."""

import dataclasses
import json
import os
import pickle
import sys
import time

import pytest

import glasspool
from glasspool import Executor, labels
from support.calls import calls_to, one_loop
from support.recorder import Recorder

pytestmark = pytest.mark.anyio

ACME = {"tenant": "acme", "job": "42"}


async def test_every_interface_labels_its_tasks(make_pool):
    recorder = Recorder(pool := make_pool())
    with labels(tenant="acme", job=42):
        await pool.run(abs, 1)
        await pool.map(abs, range(2000))
        await pool.map(abs, range(4), chunksize=2)
        async with pool.imap(abs, range(3)) as results, pool.stream(range, 3) as items:
            assert [r async for r in results] == [item async for item in items]
    events = [event for event in recorder.events if event.name.startswith("task:")]
    assert {event.name for event in events} == {"task:queued", "task:started", "task:finished"}
    assert [event for event in events if event.labels != ACME] == []
    await pool.run(abs, 1)
    assert recorder.of("task:finished")[-1].labels == {}


def test_an_executor_labels_the_tasks_of_the_thread_that_submits(launcher):
    seen = []
    with Executor(1, launcher=launcher) as executor:
        executor.on("task:finished", lambda event: seen.append(event.labels))
        with labels(tenant="acme", job=42):
            executor.run(abs, 1)
            executor.submit(abs, 1)
            results = executor.map(abs, range(3), buffersize=1)
        assert list(results) == [0, 1, 2]
        executor.run(abs, 1)
    assert seen == [ACME] * 5 + [{}]


@one_loop
async def test_blocks_nest_and_the_inner_value_wins(make_pool):
    recorder = Recorder(pool := make_pool())
    with labels(tenant="acme", job=1):
        with labels(job=42, file="\udcff"):
            await pool.run(abs, 1)
        await pool.run(abs, 1)
    inner, outer = recorder.of("task:finished")
    assert inner.labels == {**ACME, "file": "\\udcff"}
    assert outer.labels == {"tenant": "acme", "job": "1"}


@one_loop
async def test_a_crash_a_timeout_and_a_refusal_say_whose_task_it_was(make_pool, tmp_path):
    recorder = Recorder(pool := make_pool(max_queue=0, kill_timeout=0))
    await pool.ready()
    with labels(tenant="acme", job=42):
        async with calls_to(pool, tmp_path) as calls:
            held = await calls.hold()
            with pytest.raises(glasspool.QueueFullError) as refusal:
                await pool.run(abs, 1)
            held.gate.open()
            await held
        with pytest.raises(glasspool.WorkerCrashError) as crash:
            await pool.run(os._exit, 3)
        with pytest.raises(glasspool.TaskTimeoutError) as timeout:
            await pool.run(time.sleep, 60, timeout=0.05)
    for name, error in ("worker:rejected", refusal.value), ("worker:timeout", timeout.value):
        [event] = recorder.of(name)
        assert (event.task_id, event.labels, error.labels) == (error.task_id, ACME, ACME)
    [event] = recorder.of("worker:crash")
    assert (event.task_ids, event.labels) == ((crash.value.task_id,), (ACME,))
    assert pickle.loads(pickle.dumps(crash.value)).labels == ACME


@one_loop
@pytest.mark.parametrize("chunksize", [None, 10])
async def test_the_error_of_one_item_of_a_map_has_the_labels(make_pool, chunksize):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    def work(n):
        if n == 900:
            return sys.exit() if chunksize else Unloadable()
        return n

    with labels(tenant="acme", job=42):
        results = await make_pool().map(
            work, range(1000), chunksize=chunksize, return_exceptions=True
        )
    assert isinstance(results[900], glasspool.PoolError)
    assert results[900].labels == ACME


@one_loop
async def test_labels_are_plain_data_that_a_listener_cannot_change(make_pool):
    recorder = Recorder(pool := make_pool())
    with labels(tenant="acme", job=42):
        await pool.run(abs, 1)
    [event] = recorder.of("task:finished")
    assert json.loads(json.dumps(dataclasses.asdict(event)))["labels"] == ACME
    assert pickle.loads(pickle.dumps(event)) in {event}
    with pytest.raises(TypeError, match="cannot be changed"):
        event.labels["tenant"] = "other"


def test_too_long_a_label_is_refused_by_name():
    labels(**{"n" * 200: "v" * 200})
    with pytest.raises(ValueError, match="'file' has 201 characters, and the limit is 200"):
        labels(file="v" * 201)
    with pytest.raises(ValueError, match="name of a label has 201 characters"):
        labels(**{"n" * 201: 1})


def test_too_many_labels_are_refused_and_the_outer_block_still_holds():
    sixteen, seen = {f"label{n}": "v" for n in range(16)}, []
    with Executor(1) as executor, labels(**sixteen):
        executor.on("task:queued", lambda event: seen.append(event.labels))
        with pytest.raises(ValueError, match=r"at most 16 labels.* has 17"), labels(more=1):
            executor.run(abs, 1)
        executor.run(abs, 1)
    assert seen == [sixteen]
