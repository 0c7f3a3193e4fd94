"""Arguments and results are the same copies at every size."""

import gc
import os
import random
import threading
import weakref

import anyio
import numpy as np
import psutil
import pytest

from glasspool._platform import system
from glasspool._transport import codec
from support import tasks
from support.calls import calls_to, one_loop, until

pytestmark = pytest.mark.anyio

MIB = 1 << 20
PICKLE_FRAME = 64 << 10
THRESHOLDS = [
    0,
    4096,
    codec.INLINE_LIMIT,
    PICKLE_FRAME,
    codec.LARGE,
    2 * system.HUGE_PAGE,
]


def array(data):
    return np.frombuffer(data, np.uint8).copy()


def read_only(data):
    return np.frombuffer(data, np.uint8)


SHAPES = [
    bytes,
    bytearray,
    array,
    read_only,
    lambda data: data.decode("latin-1"),
    lambda data: array(data + data)[::2],
    lambda data: np.asfortranarray(array(data[: len(data) // 4 * 4]).reshape(4, len(data) // 4)),
    lambda data: array(data[: len(data) // 8 * 8]).view([("a", ">i4"), ("b", "<u4")]),
    lambda data: array(data[: len(data) // 8 * 8]).view("datetime64[s]"),
    lambda data: np.array([data, None], dtype=object),
    lambda data: {"nested": [data[:9], bytearray(data), (array(data), read_only(data))]},
]


def make_describe():
    """A closure, so that it travels whole."""

    def describe(value):
        import zlib

        if isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else value
            return type(value), [describe(item) for item in items]
        if isinstance(value, np.ndarray):
            content = value.tolist() if value.dtype == object else value.tobytes()
            flags = value.flags.writeable, value.flags.aligned, value.flags.fnc
            return value.dtype, value.shape, flags, describe(content)
        if isinstance(value, str | bytes | bytearray):
            data = value.encode() if isinstance(value, str) else value
            return type(value), len(value), zlib.crc32(data)
        return value

    return describe


@one_loop
async def test_values_are_the_same_either_side_of_every_threshold(make_pool):
    pool, chance, describe = make_pool(), random.Random(29), make_describe()
    noise = chance.randbytes(max(THRESHOLDS) + 1000)
    for threshold in THRESHOLDS:
        for index, shape in enumerate(SHAPES):
            offsets = [-chance.randrange(300, 600), chance.randrange(300), -1, 0]
            for offset in offsets if threshold < MIB else [offsets[index % 2]]:
                value = shape(noise[: max(threshold + offset, 0)])
                seen, result = await pool.run(lambda value: (describe(value), value), value)
                assert seen == describe(result) == describe(value), (threshold, offset, index)


@pytest.mark.parametrize("limit", [codec.INLINE_LIMIT, PICKLE_FRAME])
async def test_every_message_length_near_a_limit_crosses(make_pool, limit):
    pool, noise = make_pool(), random.Random(1).randbytes(limit + 10)
    for size in range(limit - 150, limit + 10):
        assert await pool.run(tasks.echo, noise[:size]) == noise[:size]


@one_loop
async def test_a_task_that_writes_to_its_argument_leaves_the_callers_alone(make_pool):
    def scribble(first, again):
        first[-1] = 1
        return first is again, first

    pool = make_pool()
    for size in (10, 100_000, 5 * MIB):
        for value in (bytearray(size), np.zeros(size, np.uint8)):
            same, result = await pool.run(scribble, value, value)
            result[0] = 2
            assert (same, result[-1], value[-1], value[0]) == (True, 1, 0, 0)


async def test_large_and_small_calls_in_flight_together_do_not_mix(make_pool):
    chance = random.Random(4)
    values = [bytes([n]) * chance.choice([10, 100_000, 3 * MIB]) for n in range(24)]
    async with calls_to(make_pool(size=2, concurrency=2)) as calls:
        pending = [await calls.run(tasks.echo, value) for value in values]
        assert all([await call == value for call, value in zip(pending, values, strict=True)])


async def test_cancelling_a_large_call_at_any_moment_harms_no_other(make_pool):
    pool, big = make_pool(kill_timeout=60), b"x" * 3 * MIB
    pid = await pool.run(os.getpid)
    for step in range(20):
        with anyio.move_on_after(step * 0.0004):
            await pool.run(tasks.echo, big)
        assert await pool.run(tasks.echo, (value := bytes([step]) * 100_000)) == value
    assert await pool.run(os.getpid) == pid


@one_loop
@pytest.mark.local_only
async def test_thousands_of_kept_values_never_change_and_hold_no_descriptors(make_pool):
    def keep_a_slice(values):
        tasks.keep(values[-2:])
        return values

    pool = make_pool()
    worker = psutil.Process(await pool.run(os.getpid))
    before = [process.num_fds() for process in (psutil.Process(), worker)]
    whole = [await pool.run(keep_a_slice, np.full(7000, n)) for n in range(1100)]
    slices = [(await pool.run(keep_a_slice, np.full(MIB, n)))[:2] for n in range(1100, 1104)]
    after = [process.num_fds() for process in (psutil.Process(), worker)]
    assert max(np.subtract(after, before)) < 10
    assert [kept.tolist() for kept in await pool.run(tasks.kept)] == [[n, n] for n in range(1104)]
    await pool.close()
    assert all((kept == n).all() for n, kept in enumerate(whole + slices))


@one_loop
@pytest.mark.parametrize("size", [1, MIB])
async def test_the_pool_lets_go_of_arguments_and_results(make_pool, size):
    pool, argument = make_pool(), np.zeros(size)
    result = await pool.run(tasks.echo, argument)
    references = [weakref.ref(argument), weakref.ref(result)]
    gc.disable()
    try:
        del argument, result
        await until(lambda: all(reference() is None for reference in references))
    finally:
        gc.enable()


@one_loop
@pytest.mark.local_only
async def test_shared_memory_is_reused_and_given_back_when_idle(make_pool):
    pool, size = make_pool(), 8 * MIB
    gc.collect()

    async def held():
        return sum((tasks.unnamed_files() | await pool.run(tasks.unnamed_files)).values())

    baseline = await held()
    for _ in range(5):
        await pool.run(tasks.echo, np.zeros(size, np.uint8))
    assert round((await held() - baseline) / size) == 2  # One segment each way.
    while await held() > baseline:
        await anyio.sleep(0.05)
    assert await pool.run(tasks.echo, bytes(size)) == bytes(size)


@one_loop
@pytest.mark.local_only
@pytest.mark.timeout(600)
async def test_an_array_over_2_gib_crosses_both_ways(make_pool):
    size = (2 << 30) + 5
    marks = [0, (1 << 30) - 1, 1 << 30, (2 << 30) - 4096, 2 << 30, size - 1]

    def marked():
        values = np.zeros(size, np.uint8)
        values[marks] = range(1, 7)
        return values

    def read(values):
        return len(values), values[marks].tolist(), np.count_nonzero(values)

    # A virtual machine that is short of memory can take minutes to supply this much.
    pool = make_pool(start_timeout=None)
    assert await pool.run(read, marked()) == (size, [1, 2, 3, 4, 5, 6], 6)
    assert read(await pool.run(marked)) == (size, [1, 2, 3, 4, 5, 6], 6)


@one_loop
@pytest.mark.local_only
async def test_reused_memory_is_never_beneath_a_slice_that_is_kept(make_pool):
    pool, kept = make_pool(), {}
    for number in range(12):
        result = await pool.run(tasks.echo, np.full(5 * MIB, number, np.uint8))
        if number % 3 == 0:
            kept[number] = result[-4:]
        del result
    assert {n: list(part) for n, part in kept.items()} == {n: [n] * 4 for n in kept}


@one_loop
async def test_a_result_of_many_objects_is_unpickled_off_the_loop(make_pool):
    def result(many):
        class LoadsAsItsThread:
            def __reduce__(self):
                return threading.get_ident, ()

        return LoadsAsItsThread(), [f"item {n}" for n in range(80_000)] if many else bytes(MIB)

    pool = make_pool()
    for _ in range(2):  # The second time, through the mailbox.
        assert (await pool.run(result, False))[0] == threading.get_ident()
        thread, items = await pool.run(result, True)
        assert thread != threading.get_ident()
        assert items == result(True)[1]


@one_loop
async def test_long_text_that_is_not_ascii_crosses_among_other_arguments(make_pool):
    args = 1, "\ufeff狐狸 " * 10_000, "fox " * 10_000, ["é" * 20_000]
    assert await make_pool().run(lambda *args: args, *args) == args
