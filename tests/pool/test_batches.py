import asyncio
import contextlib
import functools
import itertools
import threading
import time
import weakref

import anyio
import pytest

from glasspool import (
    PoolClosedError,
    SerializationError,
    TaskTimeoutError,
    UnknownTaskError,
    WorkerCrashError,
)
from support.batch_tasks import act, double, double_later
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.reading import read
from support.recorder import Recorder
from support.tasks import Gate

pytestmark = pytest.mark.anyio


async def slowly(items):
    for item in items:
        await anyio.lowlevel.checkpoint()
        yield item


async def then_silence(items):
    for item in items:
        yield item
    await anyio.sleep_forever()


either_source = pytest.mark.parametrize("source", [iter, slowly], ids=["sync", "async"])


async def test_results_keep_the_order_of_the_items_and_progress_adds_up(make_pool):
    pool = make_pool("support.batch_tasks", size=2)
    for fn, source, chunksize, count in itertools.product(
        [double, double_later, "double"], [iter, slowly], [1, 4], [0, 8, 9]
    ):
        expected, steps = [n * 2 for n in range(count)], []
        options = {"chunksize": chunksize, "progress": steps.append}
        assert await pool.map(fn, source(range(count)), **options) == expected
        assert sum(steps) == count
        assert await read(pool.imap(fn, source(range(count)), **options)) == expected
        unordered = pool.imap(fn, source(range(count)), ordered=False, **options)
        assert sorted(await read(unordered)) == expected
        assert sum(steps) == 3 * count
        assert all(steps)


@one_loop
async def test_a_chunk_is_one_task_under_the_name_of_the_function(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    await pool.map(double, range(10), chunksize=4)
    await pool.close()
    assert [e.task for e in recorder.of("task:finished")] == ["support.batch_tasks.double"] * 3
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_unordered_results_and_progress_do_not_wait_for_a_slow_item(make_pool, tmp_path):
    pool, gate, steps = make_pool(size=2), Gate(tmp_path), []
    async with pool.imap(act, [gate, 1, 2], ordered=False) as results:
        assert [await anext(results), await anext(results)] == [1, 2]
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(act, [gate, 1, 2], progress=steps.append))
        await until(lambda: sum(steps) == 2)
        gate.open()
        assert await batch == ["opened", 1, 2]


@one_loop
async def test_bad_arguments_are_refused_before_any_worker_starts(make_pool):
    pool = make_pool()
    for options, kind, message in [
        ({"chunksize": 0}, ValueError, "chunksize"),
        ({"chunksize": "2"}, TypeError, "chunksize"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"progress": 1}, TypeError, "progress"),
        ({"progress": double_later}, TypeError, "progress"),
    ]:
        with pytest.raises(kind, match=message):
            await pool.map(double, [1], **options)
        with pytest.raises(kind, match=message):
            pool.imap(double, [1], **options)
    with pytest.raises(TypeError, match="not iterable"):
        await pool.map(double, 5)
    assert pool.stats().state == "new"


@one_loop
async def test_an_imap_is_read_once_and_inside_its_block(make_pool):
    batch = make_pool().imap(double, [1, 2])
    with pytest.raises(RuntimeError, match="async with"):
        await anext(batch)
    assert await read(batch) == [2, 4]
    with pytest.raises(RuntimeError, match="async with"):
        aiter(batch)
    with pytest.raises(RuntimeError, match="only once"):
        await read(batch)


# Errors


async def test_map_raises_the_first_error_at_once_and_cancels_the_rest(make_pool, tmp_path):
    pool = make_pool(size=2, kill_timeout=0)
    recorder = Recorder(pool)
    with pytest.raises(KeyError):
        await pool.map(act, itertools.chain([Gate(tmp_path), KeyError()], itertools.count()))
    assert recorder.of("task:finished", outcome="cancelled")
    assert len(recorder.of("task:finished")) == len(recorder.of("task:queued"))
    assert await pool.run(double, 1) == 2


@one_loop
@either_source
async def test_imap_gives_the_results_before_an_error_and_then_raises(make_pool, source):
    pool, seen = make_pool(size=2), []
    with pytest.raises(KeyError):
        await read(pool.imap(act, source([0.05, 1, KeyError(), 3])), seen)
    assert seen == [0.05, 1]
    with pytest.raises(UnknownTaskError):
        await read(pool.imap("missing", source([1]), ordered=False))


@one_loop
async def test_return_exceptions_puts_each_error_in_its_place(make_pool):
    pool = make_pool()
    for chunksize in (1, 3):
        steps, items = [], [0, KeyError("a"), OSError("b"), 3, ValueError("c")]
        options = {"chunksize": chunksize, "return_exceptions": True, "progress": steps.append}
        for results in (
            await pool.map(act, items, **options),
            await read(pool.imap(act, items, **options)),
        ):
            assert repr(results) == repr(items)
        assert sum(steps) == 10


@one_loop
@pytest.mark.parametrize("chunksize", [1, 2])
async def test_a_fault_of_the_task_costs_its_own_chunk_only(make_pool, tmp_path, chunksize):
    pool = make_pool(kill_timeout=0)
    for item, kind, timeout in [
        ("crash", WorkerCrashError, None),
        (threading.Lock(), SerializationError, None),
        ("unpicklable", SerializationError, None),
        (Gate(tmp_path), TaskTimeoutError, 0.5),
    ]:
        steps = []
        results = await pool.map(
            act,
            [0, 1, 2, item, 4],
            chunksize=chunksize,
            timeout=timeout,
            return_exceptions=True,
            progress=steps.append,
        )
        shown = [kind if isinstance(result, kind) else result for result in results]
        assert shown == [0, 1, 2 if chunksize == 1 else kind, kind, 4]
        assert sum(steps) == 5


@either_source
async def test_an_error_of_the_source_comes_after_the_items_that_it_gave(make_pool, source):
    def failing():
        yield from range(5)
        raise OSError("the disk is gone")

    pool = make_pool()
    for chunksize in (1, 3):
        seen = []
        options = {"chunksize": chunksize, "return_exceptions": True}
        with pytest.raises(OSError, match="disk"):
            await read(pool.imap(double, source(failing()), **options), seen)
        assert seen == [0, 2, 4, 6, 8]
        with pytest.raises(OSError, match="disk"):
            await pool.map(double, source(failing()), **options)


@either_source
async def test_a_source_that_exits_leaves_the_pool_able_to_close(make_pool, source):
    def exiting():
        yield 1
        raise SystemExit

    pool = make_pool()
    with pytest.raises(SystemExit):
        await pool.map(double, source(exiting()))
    with pytest.raises(SystemExit):
        await read(pool.imap(double, source(exiting())))
    await pool.close()
    assert pool.stats().state == "closed"


@one_loop
async def test_a_source_that_is_cancelled_does_not_pass_for_a_complete_one(make_pool):
    async def cancelled():
        yield 1
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="cancelled before its end"):
        await make_pool().map(double, cancelled())


@one_loop
async def test_an_error_in_progress_ends_the_batch(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    with pytest.raises(ZeroDivisionError):
        await pool.map(double, itertools.count(), progress=lambda n: n / 0)
    assert len(recorder.of("task:finished")) == len(recorder.of("task:queued"))


# Sources


async def test_a_source_that_waits_holds_back_no_result_and_is_closed_on_leaving(make_pool):
    ended = []

    async def source(forever):
        try:
            for item in itertools.count(1) if forever else [1]:
                yield item
            await anyio.sleep_forever()
        finally:
            ended.append(forever)

    pool = make_pool()
    for forever in (False, True):
        async with (
            contextlib.aclosing(source(forever)) as items,
            pool.imap(double, items) as results,
        ):
            assert await anext(results) == 2
    async with pool.imap(double, source("unclosed")) as results:
        assert await anext(results) == 2
    assert ended == [False, True, "unclosed"]


@pytest.mark.local_only
@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_source_can_await_its_clean_up_before_the_block_is_left(make_pool, cancelled):
    log = []

    async def source():
        try:
            while True:
                yield 1
        finally:
            for _ in range(5):
                await anyio.lowlevel.checkpoint()
            log.append("closed")

    with anyio.CancelScope() as scope:
        async with make_pool().imap(double, source()) as results:
            await anext(results)
            if cancelled:
                scope.cancel()
    assert log == ["closed"]


@pytest.mark.local_only
async def test_a_clean_up_that_hangs_cannot_hold_a_cancelled_reader(make_pool, timing):
    timing.source_grace = 0

    async def source():
        try:
            while True:
                yield 1
        finally:
            scope.cancel()
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with make_pool().imap(double, source()) as results:
            await anext(results)
    assert scope.cancelled_caught


@one_loop
@pytest.mark.local_only
async def test_a_clean_up_that_hangs_cannot_outlast_an_asyncio_timeout(make_pool, timing):
    timing.source_grace = 0

    async def source():
        try:
            while True:
                yield 1
        finally:
            await anyio.sleep_forever()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, make_pool().imap(double, source()) as results:
            await anext(results)
            limit.reschedule(0)
            await anyio.sleep_forever()


@one_loop
async def test_leaving_early_is_an_error_to_a_reader_in_another_task(make_pool):
    async with calls_to(pool := make_pool()) as calls:
        async with pool.imap(double, then_silence([])) as results:
            reader = await calls.start(lambda: anext(results, "ended"))
        with pytest.raises(RuntimeError, match="inside `async with"):
            await reader


@one_loop
async def test_the_loop_gets_a_turn_between_the_items_of_a_slow_iterator(make_pool):
    turns, seen = itertools.count(), []

    def source():
        yield from range(300)
        for item in range(10):
            time.sleep(0.005)
            seen.append(turn)
            yield item

    async def count_turns():
        nonlocal turn
        while True:
            turn = next(turns)
            await anyio.lowlevel.checkpoint()

    pool, turn = make_pool(), 0
    await pool.ready()
    async with calls_to(pool) as calls:
        await calls.start(count_turns)
        await pool.map(double, source())
    assert len(set(seen)) == 10


@one_loop
async def test_a_slow_iterator_still_fills_every_worker(make_pool, tmp_path):
    pool, gates = make_pool(size=2), [Gate(tmp_path), Gate(tmp_path)]
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(act, (time.sleep(0.005) or g for g in gates)))
        await until(lambda: all(gate.is_reached() for gate in gates))
        for gate in gates:
            gate.open()
        assert await batch == ["opened", "opened"]


@one_loop
async def test_endless_items_that_fail_on_the_spot_can_be_cancelled(make_pool):
    pool, locks = make_pool(), iter(threading.Lock, None)
    await pool.ready()
    with anyio.move_on_after(0.05) as scope:
        await read(pool.imap(act, locks, return_exceptions=True))
    assert scope.cancelled_caught


@one_loop
@pytest.mark.parametrize(("source", "ordered"), [(iter, True), (slowly, False)])
async def test_an_endless_imap_holds_a_bounded_number_of_items(make_pool, source, ordered):
    alive, most = weakref.WeakValueDictionary(), 0

    def items():
        for number in itertools.count():
            alive[number] = item = {number}
            yield item

    pool = make_pool()
    async with pool.imap(act, source(items()), ordered=ordered) as results:
        for number in range(800):
            alive[-1 - number] = result = await anext(results)
            assert result == {number}
            most = max(most, len(alive))
            if number == 400:
                await until(lambda: not (pool.stats().queued or pool.stats().running))
    assert most < 300


@one_loop
async def test_results_do_not_pile_up_behind_a_slow_item(make_pool, tmp_path):
    pool, gate, numbers = make_pool(size=2), Gate(tmp_path), itertools.count()
    async with pool.imap(act, itertools.chain([gate], numbers)) as results:
        await until(gate.is_reached)
        # Reads that are cancelled lose nothing.
        for _ in range(10):
            with anyio.move_on_after(0.03):
                await anext(results)
        assert next(numbers) < 600
        gate.open()
        assert [await anext(results) for _ in range(2)] == ["opened", 0]


# Beside other work


async def test_run_callers_are_served_during_an_endless_map(make_pool):
    pool = make_pool(max_queue=1)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(act, itertools.count()))
        await recorder.wait("task:finished", 100)
        for number in range(10):
            assert await pool.run(double, number) == number * 2
        assert not batch.done
        await batch.cancel()
        assert len(recorder.of("task:finished")) == len(recorder.of("task:queued"))


@one_loop
async def test_slow_items_are_not_queued_in_bulk_because_earlier_ones_were_quick(
    make_pool, tmp_path
):
    pool, gate = make_pool(), Gate(tmp_path)
    await pool.map(act, range(300))
    async with calls_to(pool) as calls:
        await calls.start(lambda: pool.map(act, [0] + [gate] * 100))
        await until(gate.is_reached)
        assert pool.stats().queued <= 2
        gate.open()


@one_loop
async def test_batches_are_exempt_from_both_queue_limits(make_pool):
    pool = make_pool(max_queue=0, max_queue_wait=0.001)
    async with calls_to(pool) as calls:
        first = await calls.start(lambda: pool.map(act, [0.01] * 4))
        assert await read(pool.imap(act, [0.01] * 4)) == await first == [0.01] * 4
    assert pool.stats().rejected == 0


@one_loop
async def test_long_chunks_do_not_get_single_calls_of_the_same_function_refused(
    make_pool, tmp_path
):
    pool, gate = make_pool(max_queue_wait=0.4), Gate(tmp_path)
    await pool.map(act, [0.05] * 10, chunksize=10)
    async with calls_to(pool) as calls:
        pending = [await calls.run(act, item) for item in (gate, 1, 2)]
        assert pool.stats().rejected == 0
        for call in reversed(pending):
            await call.cancel()
        gate.open()


# Closing


@either_source
async def test_close_lets_a_map_finish_but_refuses_a_new_one(make_pool, source):
    pool = make_pool()
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(double, source(range(40))))
        await pool.close()
        assert await batch == [n * 2 for n in range(40)]
    with pytest.raises(PoolClosedError):
        await pool.map(double, [1])
    with pytest.raises(PoolClosedError):
        await read(pool.imap(double, [1]))


@either_source
async def test_close_ends_an_imap_after_the_results_in_flight(make_pool, source):
    pool, seen = make_pool(), []
    async with pool.imap(act, source(itertools.count())) as results:
        seen.append(await anext(results))
        await pool.close()
        with pytest.raises(PoolClosedError):
            async for result in results:
                seen.append(result)
    assert seen == list(range(pool.stats().completed))
    assert pool.stats().cancelled == 0


async def test_closing_wakes_a_batch_whose_source_is_waiting(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        lazy = await calls.start(lambda: read(pool.imap(double, then_silence([1]))))
        whole = await calls.start(lambda: pool.map(double, then_silence([1])))
        await recorder.wait("task:finished", 2)
        closing = await calls.start(pool.close)
        with pytest.raises(PoolClosedError):
            await lazy
        assert not whole.done
        await pool.destroy()
        with pytest.raises(PoolClosedError):
            await whole
        await closing


@one_loop
@either_source
async def test_destroy_fails_a_batch_even_with_return_exceptions(make_pool, tmp_path, source):
    pool, gate = make_pool(), Gate(tmp_path)
    recorder = Recorder(pool)
    async with calls_to(pool) as calls:
        batches = [
            await calls.start(functools.partial(form, act, source([gate] * 9), **options))
            for options in [{}, {"return_exceptions": True}]
            for form in (pool.map, lambda *args, **options: read(pool.imap(*args, **options)))
        ]
        await until(gate.is_reached)
        await pool.destroy()
        for batch in batches:
            with pytest.raises(PoolClosedError):
                await batch
    assert_books_balance(recorder, pool.stats())


async def test_a_map_whose_source_closes_the_pool_does_not_wait_for_itself(make_pool):
    pool = make_pool()

    async def source():
        yield -1
        await pool.close()

    assert await pool.map(abs, source()) == [1]
    assert pool.stats().state == "closed"
