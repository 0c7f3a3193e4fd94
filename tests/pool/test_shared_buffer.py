"""`SharedBuffer` and `move`."""

import gc
import os
import pickle

import numpy as np
import pytest

from glasspool import (
    QueueFullError,
    QueueWaitError,
    SerializationError,
    SharedBuffer,
    WorkerCrashError,
    move,
)
from support import tasks
from support.calls import calls_to, one_loop, until

pytestmark = [pytest.mark.anyio, pytest.mark.local_only]

MIB = 1 << 20


def holding(data):
    buffer = SharedBuffer(len(data))
    buffer.view[:] = data
    return buffer


def assert_detached(buffer):
    with pytest.raises(ValueError, match="detached"):
        _ = buffer.view
    with pytest.raises(ValueError, match="detached"):
        move(buffer)


@pytest.mark.parametrize("size", [0, 1, 5000])
def test_a_new_buffer_is_zeroed_and_writable(size):
    buffer = SharedBuffer(size)
    assert (len(buffer), buffer.nbytes, buffer.view.readonly) == (size, size, False)
    with buffer.view as view:
        assert view == bytes(size)
    assert buffer.view == bytes(size)


def test_bad_uses_raise():
    for size in (-1, 1.5, "1", None, True):
        with pytest.raises(ValueError, match="nbytes"):
            SharedBuffer(size)
    with pytest.raises(TypeError, match="SharedBuffer, not bytearray"):
        move(bytearray(1))
    with pytest.raises(TypeError, match="arguments or result"):
        pickle.dumps(SharedBuffer(1))


async def test_both_sides_see_the_same_memory_while_the_task_runs(make_pool, tmp_path):
    def converse(gate, nested):
        nested["buffer"].view[0] = 1
        tasks.hold(gate)
        return nested["buffer"].view[1]

    buffer = SharedBuffer(2)
    async with calls_to(make_pool(), tmp_path) as calls:
        call = await calls.hold(converse, {"buffer": buffer})
        assert buffer.view[0] == 1
        buffer.view[1] = 2
        call.gate.open()
        assert await call == 2


@one_loop
async def test_a_returned_buffer_stays_shared_and_outlives_its_worker(make_pool):
    def create():
        tasks.keep(buffer := SharedBuffer(3))
        return buffer

    pool = make_pool()
    buffer = await pool.run(create)
    await pool.run(lambda: tasks.fill(tasks.kept()[0], 7))
    await pool.destroy()
    assert buffer.view == b"\7\7\7"


async def test_a_moved_buffer_detaches_from_its_sender_both_ways(make_pool):
    def reverse(buffer):
        buffer.view[:] = bytes(buffer.view)[::-1]
        tasks.keep(buffer)
        return move(buffer)

    pool, buffer = make_pool(), holding(b"abc")
    view = buffer.view
    assert (await pool.run(reverse, move(buffer))).view == b"cba"
    assert_detached(buffer)
    with pytest.raises(ValueError, match="released"):
        view[0]
    with pytest.raises(ValueError, match="detached"):
        await pool.run(lambda: tasks.kept()[0].view)
    with pytest.raises(SerializationError, match="detached"):
        await pool.run(tasks.echo, buffer)


@one_loop
async def test_a_move_detaches_every_handle_that_was_made_for_it(make_pool):
    pool, buffer = make_pool(), holding(b"abc")
    unsent, inner = move(buffer), move(buffer)
    assert (await pool.run(tasks.echo, move(inner))).view == b"abc"
    for handle in (buffer, unsent, inner):
        assert_detached(handle)


@pytest.mark.parametrize("borrow", [lambda view: view[1:], memoryview, np.asarray, np.frombuffer])
def test_move_refuses_while_a_slice_or_array_exists(borrow):
    buffer = holding(b"12345678")
    borrowed = borrow(buffer.view)
    with pytest.raises(BufferError, match="slice or array"):
        move(buffer)
    buffer.view[-1] = 0
    assert bytes(borrowed)[-2:] == b"7\0"
    del borrowed
    assert len(move(buffer)) == 8


@one_loop
async def test_a_slice_taken_after_move_fails_the_call_and_stays_valid(make_pool):
    buffer = holding(b"abc")
    moved, late = move(buffer), buffer.view[1:]
    with pytest.raises(SerializationError, match="slice or array"):
        await make_pool().run(tasks.echo, moved)
    assert (late, buffer.view) == (b"bc", b"abc")


async def test_a_call_that_never_starts_leaves_the_buffer_with_the_sender(make_pool, tmp_path):
    pool, buffer = make_pool(max_queue=1, max_queue_wait=0.05), holding(b"abc")
    await pool.ready()
    with pytest.raises(SerializationError):
        await pool.run(tasks.add, move(buffer), tasks.Unpicklable())
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await (await calls.run(tasks.echo, move(buffer))).cancel()
        refused = await calls.together(*[lambda: pool.run(tasks.echo, move(buffer))] * 2)
        errors = set()
        for call in refused:
            with pytest.raises((QueueFullError, QueueWaitError)) as caught:
                await call
            errors.add(caught.type)
    assert QueueWaitError in errors
    assert buffer.view == b"abc"


@one_loop
async def test_what_a_crashed_task_wrote_is_still_there(make_pool):
    buffer = SharedBuffer(2)
    with pytest.raises(WorkerCrashError):
        await make_pool().run(lambda buffer: tasks.fill(buffer, 9) or os._exit(1), buffer)
    assert buffer.view == b"\t\t"


@one_loop
async def test_a_slice_alone_keeps_its_memory_unchanged(make_pool):
    pool, slices = make_pool(), []
    for byte in range(20):
        await pool.run(tasks.fill, buffer := SharedBuffer(100_000), byte)
        slices.append(np.frombuffer(buffer.view, np.uint8)[-2:])
    del buffer
    await pool.close()
    assert [values.tolist() for values in slices] == [[byte, byte] for byte in range(20)]


@one_loop
async def test_memory_is_freed_with_its_last_holder(make_pool):
    pool = make_pool()
    gc.collect()
    here, there = tasks.unnamed_file_bytes(), await pool.run(tasks.unnamed_file_bytes)
    buffer = SharedBuffer(64 * MIB)
    assert tasks.unnamed_file_bytes() > here + 32 * MIB
    await pool.run(tasks.keep, move(buffer))
    await until(lambda: tasks.unnamed_file_bytes() < here + 32 * MIB)
    assert await pool.run(tasks.unnamed_file_bytes) > there + 32 * MIB
    await pool.run(lambda: tasks.kept().clear())
    assert await pool.run(tasks.unnamed_file_bytes) < there + 32 * MIB


@one_loop
async def test_a_shared_buffer_does_not_count_against_memory_limit(make_pool):
    def touch_every_page(buffer):
        buffer.view[::4096] = b"x" * (len(buffer) // 4096)

    if not os.path.exists("/proc/self/statm") or os.environ.get("GLASSPOOL_PORTABLE"):
        pytest.skip("only Linux tells shared memory from a process's own")
    pool, buffer = make_pool(memory_limit=64 * MIB), SharedBuffer(128 * MIB)
    await pool.run(touch_every_page, buffer)
    assert buffer.view[-4096] == ord("x")


@one_loop
async def test_a_message_carries_up_to_250_buffers(make_pool):
    pool = make_pool()
    buffers = [holding(bytes([n])) for n in range(2)] + [SharedBuffer(0) for _ in range(249)]
    results = await pool.run(tasks.echo, buffers[:250])
    assert [bytes(buffer.view) for buffer in results[:3]] == [b"\0", b"\1", b""]
    with pytest.raises(SerializationError, match="250"):
        await pool.run(tasks.echo, buffers)


@one_loop
async def test_of_two_moves_under_way_at_once_only_one_succeeds(make_pool):
    pool, buffer = make_pool(size=2), holding(b"abc")
    await pool.ready()
    results = await pool.map(len, [move(buffer), move(buffer)], return_exceptions=True)
    assert results[0] == 3
    assert isinstance(results[1], SerializationError) and "detached" in str(results[1])


@one_loop
async def test_a_stream_of_buffers_runs_only_a_few_ahead(make_pool):
    async with make_pool().stream(map, SharedBuffer, [1] * 200) as buffers:
        await until(buffers.is_paused)
        assert len(buffers._items) <= 16
        assert sum([len(buffer) async for buffer in buffers]) == 200
