"""What the event loop libraries allow a program to do around a pool."""

import asyncio
import pickle
import sys

import anyio
import pytest

from glasspool import SerializationError
from support import tasks
from support.calls import one_loop
from support.recorder import Recorder

pytestmark = [pytest.mark.anyio, pytest.mark.local_only]


async def test_a_call_in_a_scope_that_is_already_cancelled_ends_without_starting(make_pool):
    pool = make_pool()
    await pool.ready()
    recorder = Recorder(pool)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await pool.run(int)
    assert scope.cancelled_caught
    assert [(e.name, e.outcome) for e in recorder.events] == [("task:finished", "cancelled")]


@one_loop
async def test_an_async_listener_outlives_a_cancel_of_its_task_before_that_began(make_pool):
    pool, heard, others = make_pool(), asyncio.Event(), asyncio.all_tasks()

    async def listen(event):
        heard.set()

    def cancel_new_tasks(event):
        unsubscribe()
        for task in asyncio.all_tasks() - others:
            task.cancel()

    pool.on("task:queued", listen)
    unsubscribe = pool.on("task:queued", cancel_new_tasks)
    await pool.run(int)
    assert not heard.is_set()
    await pool.run(int)
    await heard.wait()


@one_loop
@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_an_eager_task_from_a_start_listener_spawns_no_worker_twice(make_pool):
    pool, calls, loop = make_pool(size=2, min_size=1), [], asyncio.get_running_loop()
    pool.on(
        "pool:started",
        lambda _: calls.append(asyncio.Task(pool.run(int), loop=loop, eager_start=True)),
    )
    await pool.ready()
    assert await calls[0] == 0
    # The fixture finds any process that is left.


def cancel():
    raise asyncio.CancelledError


class CancelsWhenLoaded:
    def __reduce__(self):
        return cancel, ()


async def test_a_result_whose_loading_raises_a_cancellation_costs_that_call_only(make_pool):
    pool = make_pool()
    with pytest.raises(SerializationError, match="CancelledError"):
        await pool.run(CancelsWhenLoaded)
    assert await pool.run(int) == 0


@one_loop
@pytest.mark.parametrize("kind", [bytes, bytearray])
async def test_a_pickle_buffer_arrives_as_one_type_at_any_size(make_pool, kind):
    pool = make_pool()
    for size in (1, 1 << 20, 5 << 20):
        assert type(await pool.run(tasks.echo, pickle.PickleBuffer(kind(size)))) is kind
