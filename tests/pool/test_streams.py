import asyncio
import gc
import weakref

import anyio
import pytest

from glasspool import (
    PoolClosedError,
    QueueFullError,
    SerializationError,
    TaskTimeoutError,
    WorkerCrashError,
)
from support import batch_tasks
from support.batch_tasks import double, each, each_later, endless
from support.calls import assert_books_balance, calls_to, lines, one_loop, until
from support.reading import read
from support.recorder import Recorder
from support.tasks import Gate

pytestmark = pytest.mark.anyio

LARGE = 3 << 20


async def test_a_stream_is_one_task_that_gives_every_item_in_order(make_pool):
    pool = make_pool("support.batch_tasks")
    recorder = Recorder(pool)
    assert await read(pool.stream(each, range(1000))) == list(range(1000))
    assert await read(pool.stream("each", [None, ()])) == [None, ()]
    assert await read(pool.stream(each_later, [1, 2])) == [2, 4]
    assert await read(pool.stream(each, [])) == []
    await pool.close()
    assert [event.outcome for event in recorder.of("task:finished")] == ["ok"] * 4
    assert_books_balance(recorder, pool.stats())


async def test_an_item_arrives_while_the_task_runs_on(make_pool, tmp_path):
    gate = Gate(tmp_path)
    async with make_pool().stream(each, [1, gate]) as items:
        assert await anext(items) == 1
        with anyio.move_on_after(0.01):
            await anext(items)
        gate.open()
        assert [item async for item in items] == ["opened"]


@one_loop
@pytest.mark.parametrize(("size", "ahead"), [(0, 128), (300_000, 4), (LARGE, 1)])
async def test_a_generator_waits_for_a_slow_reader(make_pool, tmp_path, size, ahead):
    log = tmp_path / "log"
    async with make_pool().stream(endless, log, size) as items:
        await until(lambda: len(lines(log)) >= ahead)
        await anyio.sleep(0.05)
        assert len(lines(log)) == ahead
        for number in range(3 * ahead):
            assert await anext(items) == (number, bytes(size))
            assert len(lines(log)) <= number + 1 + ahead


async def test_leaving_early_closes_the_generator_and_keeps_the_worker(make_pool, tmp_path):
    pool, log = make_pool(kill_timeout=60), tmp_path / "log"
    recorder = Recorder(pool)
    async with pool.stream(endless, log) as items:
        await anext(items)
    assert [event.outcome for event in recorder.of("task:finished")] == ["cancelled"]
    assert await pool.run(double, 1) == 2
    assert lines(log)[-1] == "closed"
    assert not recorder.of("worker:exit")


async def test_a_read_that_is_cancelled_while_a_large_item_loads_loses_nothing(make_pool):
    seen = []
    async with make_pool().stream(batch_tasks.blocks, 4, LARGE) as items:
        while len(seen) < 4:
            await anyio.sleep(0.005)
            with anyio.CancelScope() as scope:
                scope.cancel()
                seen.append(await anext(items))
        assert [item async for item in items] == []
    assert seen == [bytes([number]) * LARGE for number in range(4)]


@one_loop
async def test_leaving_early_is_an_error_to_a_reader_in_another_task(make_pool, tmp_path):
    pool, gate = make_pool(), Gate(tmp_path)
    async with calls_to(pool) as calls:
        async with pool.stream(each, [gate]) as items:
            reader = await calls.start(lambda: anext(items, "ended"))
            with pytest.raises(RuntimeError, match="already reading"):
                await anext(items)
        with pytest.raises(RuntimeError, match="inside `async with"):
            await reader


@one_loop
async def test_a_failure_is_raised_after_the_items_before_it(make_pool, tmp_path):
    pool = make_pool(kill_timeout=0)
    for item, kind, timeout in [
        (KeyError(), KeyError, None),
        (batch_tasks.FalsyError(), batch_tasks.FalsyError, None),
        ("unpicklable", SerializationError, None),
        ("crash", WorkerCrashError, None),
        (Gate(tmp_path), TaskTimeoutError, 0.5),
    ]:
        seen = []
        with pytest.raises(kind):
            await read(pool.stream(each, [1, 2, item, 4], timeout=timeout), seen)
        assert seen == [1, 2]


@one_loop
async def test_an_item_that_cannot_be_loaded_fails_the_task(make_pool):
    pool, seen = make_pool(), []
    recorder = Recorder(pool)
    with pytest.raises(SerializationError, match="unpickled"):
        await read(pool.stream(batch_tasks.with_an_unloadable_item), seen)
    assert seen == [1]
    assert [event.outcome for event in recorder.of("task:finished")] == ["error"]
    assert await pool.run(double, 1) == 2


@one_loop
async def test_misuse_gets_a_clear_error(make_pool):
    pool = make_pool()
    stream = pool.stream(each, [1])
    with pytest.raises(RuntimeError, match="async with"):
        await anext(stream)
    await read(stream)
    with pytest.raises(RuntimeError, match="async with"):
        aiter(stream)
    with pytest.raises(RuntimeError, match="only once"):
        await read(stream)
    with pytest.raises(TypeError, match="not iterable"):
        await read(pool.stream(double, 1))


@one_loop
async def test_a_full_queue_refuses_a_stream_on_entry(make_pool, tmp_path):
    pool = make_pool(max_queue=0)
    async with pool.stream(each, [1, Gate(tmp_path)]) as items:
        await anext(items)
        with pytest.raises(QueueFullError):
            await pool.stream(each, [1]).__aenter__()


@one_loop
async def test_streams_share_a_worker_with_concurrency(make_pool):
    pool = make_pool(concurrency=2)
    async with pool.stream(each, range(300)) as plain, pool.stream(each_later, range(300)) as twice:
        for number in range(300):
            assert (await anext(plain), await anext(twice)) == (number, number * 2)


async def test_close_waits_for_a_stream_to_be_read(make_pool):
    pool = make_pool()
    async with calls_to(pool) as calls, pool.stream(each, range(500)) as items:
        closing = await calls.start(pool.close)
        assert [item async for item in items] == list(range(500))
        await closing


@one_loop
@pytest.mark.parametrize("size", [0, LARGE])
async def test_destroy_fails_a_stream_after_the_items_received(make_pool, tmp_path, size):
    pool, log, seen = make_pool(), tmp_path / "log", []
    async with pool.stream(endless, log, size) as items:
        seen.append((await anext(items))[0])
        await until(lambda: len(lines(log)) > 1)
        await pool.destroy()
        with pytest.raises(PoolClosedError):
            async for number, _ in items:
                seen.append(number)
    assert seen == list(range(len(seen)))


def quick_to_lend(pool):
    pool._core.timing.check_interval, pool._core.timing.held_by_streams = 0.02, 0.05
    return pool


@pytest.mark.parametrize("how", ["run", "map"])
async def test_a_reader_that_waits_for_the_only_worker_is_lent_another(make_pool, how):
    pool = quick_to_lend(make_pool())
    recorder = Recorder(pool)
    async with pool.stream(each, range(1000)) as items:
        assert await (pool.run(double, 1) if how == "run" else pool.map(double, [1])) in (2, [2])
        assert [item async for item in items] == list(range(1000))
    await until(lambda: len(pool.stats().workers) == 1)
    assert [(event.worker, event.reason) for event in recorder.of("worker:exit")] == [(1, "idle")]


@one_loop
async def test_a_stream_can_feed_a_map_on_a_pool_of_one(make_pool):
    pool = quick_to_lend(make_pool())
    async with pool.stream(each, range(1000)) as items:
        assert await pool.map(double, items) == list(range(0, 2000, 2))


@one_loop
async def test_more_streams_than_workers_can_be_read_in_step(make_pool):
    pool = quick_to_lend(make_pool())
    one, two, three = (pool.stream(each, range(300)) for _ in range(3))
    async with one, two, three:
        for number in range(300):
            assert [await anext(items) for items in (one, two, three)] == [number] * 3


@one_loop
async def test_a_reader_that_waits_for_a_caller_outside_its_block_does_not_hang(make_pool):
    pool, inside = quick_to_lend(make_pool()), anyio.Event()

    async def outside():
        await inside.wait()
        return await read(pool.stream(each, [1]))

    async with calls_to(pool) as calls:
        other = await calls.start(outside)
        async with pool.stream(each, range(1000)):
            inside.set()
            assert await other == [1]


@pytest.mark.local_only
async def test_a_reader_that_closes_the_pool_ends_its_stream_and_does_not_hang(make_pool):
    pool, seen = make_pool(start_timeout=2), []
    async with pool.stream(each, range(1000)) as items:
        await pool.close()
        with pytest.raises(PoolClosedError, match="closed by the reader"):
            async for item in items:
                seen.append(item)
    assert seen == list(range(128))


@one_loop
@pytest.mark.parametrize("method", ["close", "run"])
async def test_the_block_may_wait_for_the_pool_while_another_task_reads(make_pool, method):
    async def read_after_a_pause():
        seen.append(await anext(items))
        await until(lambda: waiting and items.is_paused())
        pool._core.driver._check()
        seen.extend([item async for item in items])

    pool, seen, waiting = make_pool(), [], False
    async with calls_to(pool) as calls, pool.stream(each, range(1000)) as items:
        reader = await calls.start(read_after_a_pause)
        await until(lambda: seen)
        waiting = True
        await (pool.close() if method == "close" else pool.run(double, 1))
        await reader
    assert seen == list(range(1000))


@one_loop
async def test_a_call_that_fails_in_a_streams_block_is_not_kept(make_pool):
    pool, argument = make_pool(size=2), {1}
    kept = weakref.ref(argument)
    async with pool.stream(each, range(1000)):
        await asyncio.gather(pool.run(int, argument), return_exceptions=True)
    del argument
    await pool.run(int)
    gc.collect()
    assert kept() is None


@one_loop
async def test_other_callers_wait_for_a_paused_stream(make_pool):
    pool = make_pool()
    async with anyio.create_task_group() as group, pool.stream(each, range(1000)) as items:
        group.start_soon(pool.run, double, 1)
        await until(lambda: items.is_paused() and pool.stats().queued)
        pool._core.driver._check()
        assert pool.stats().queued == 1
        assert len([item async for item in items]) == 1000


@one_loop
async def test_a_timeout_shows_where_an_async_generator_waits(make_pool):
    with pytest.raises(TaskTimeoutError) as caught:
        await read(make_pool().stream(batch_tasks.yields_then_sleeps, timeout=1))
    assert "await asyncio.sleep(600)" in caught.value.stack
