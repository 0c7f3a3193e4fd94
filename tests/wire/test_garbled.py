"""A real worker sends what its runtime never would."""

import contextlib
import os
import pickle
import random
import re
import resource
import sys
from pathlib import Path

import anyio
import pytest

from glasspool import SerializationError, TaskTimeoutError, WorkerCrashError
from glasspool._transport import wire
from glasspool._transport.endpoint import _LAYOUT, IN_MAILBOX, IN_SEGMENT
from glasspool._transport.wire import frame
from support import garbling, tasks
from support.calls import assert_books_balance, calls_to, one_loop
from support.garbling import header
from support.recorder import Recorder

pytestmark = pytest.mark.anyio

HUGE = 1 << 30
WHOLE = frame(wire.RECORD, 0, bytes(1000))
ONE_FILE = _LAYOUT.pack(HUGE, 0, 1, 0, False)

NOT_FRAMES = {
    "one byte": (garbling.write, b"\n"),
    "text": (garbling.write, b"printed to the wrong descriptor\n" * 4),
    "noise": (garbling.write, random.Random(0).randbytes(100_000)),
    "start of a header": (garbling.write, WHOLE[:12]),
    "unknown kind": (garbling.answer, 99),
    "kind meant for workers": (garbling.answer, wire.CALL),
    "unknown route": (garbling.answer, wire.RESULT, HUGE.to_bytes(8), 200),
    "mailbox that was never sent": (garbling.answer, wire.RESULT, b"", IN_MAILBOX),
    "no layout": (garbling.answer, wire.RESULT, b"", IN_SEGMENT),
    "descriptors that never come": (garbling.answer, wire.RESULT, ONE_FILE, IN_SEGMENT),
}

# Each swallows the real answer as a part of its body, and then waits for more.
UNFINISHED = {
    "half a header": WHOLE[:25],
    "half a body": WHOLE[:500],
    "huge length": header(wire.RESULT, 1 << 62),
}


def claim(opcode, length):
    return pickle.PROTO + b"\5" + opcode + length.to_bytes(8, "little") + b"short" + pickle.STOP


OPCODES = (pickle.FRAME, pickle.BINBYTES8, pickle.BINUNICODE8)
BAD_PICKLES = [
    b"",
    b"junk",
    pickle.dumps(list(range(50)))[:-9],
    *(claim(opcode, length) for opcode in OPCODES for length in (HUGE, 1 << 62, 2**64 - 1)),
    claim(pickle.BYTEARRAY8, HUGE),
]


def peak_memory():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.fixture(autouse=True)
def no_huge_allocation():
    if sys.platform == "linux":
        # Resets the peak, which an earlier test may have put out of reach.
        Path("/proc/self/clear_refs").write_text("5")
    before = peak_memory()
    yield
    assert peak_memory() - before < HUGE // 8


@pytest.fixture
def beside_a_bystander(make_pool, tmp_path):
    """Gives a pool with one worker free, and checks that only that one comes to harm."""

    @contextlib.asynccontextmanager
    async def watch(*, crashes):
        pool = make_pool(size=2)
        recorder = Recorder(pool)
        await pool.ready()
        async with calls_to(pool, tmp_path) as calls:
            bystander = await calls.hold()
            with anyio.fail_after(30):
                yield pool
                assert await pool.run(tasks.add, 1, 2) == 3
            bystander.gate.open()
            spared = await bystander
        await pool.close()
        assert [event.pid != spared for event in recorder.of("worker:crash")] == [True] * crashes
        assert_books_balance(recorder, pool.stats())

    return watch


@one_loop
@pytest.mark.parametrize("call", NOT_FRAMES.values(), ids=NOT_FRAMES)
async def test_garbled_output_costs_that_worker_only(beside_a_bystander, call):
    async with beside_a_bystander(crashes=1) as pool:
        with pytest.raises(WorkerCrashError, match="garbled") as caught:
            await pool.run(*call)
        assert caught.value.cause == "killed"


async def test_a_worker_that_sends_junk_is_killed_without_waiting_for_its_task(beside_a_bystander):
    async with beside_a_bystander(crashes=1) as pool:
        with pytest.raises(WorkerCrashError, match="garbled"):
            await pool.run(garbling.write_and_hang, bytes(100))


@one_loop
async def test_a_frame_that_never_ends_costs_that_worker_only(make_pool):
    async def costs_its_worker(data):
        pool = make_pool(start_timeout=3)
        with pytest.raises(WorkerCrashError, match="garbled"):
            await pool.run(garbling.write, data)
        assert await pool.run(tasks.add, 1, 2) == 3

    # Side by side, since only time can show that no more is coming.
    with anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            for data in UNFINISHED.values():
                group.start_soon(costs_its_worker, data)


@one_loop
async def test_a_timeout_ends_a_call_whose_frame_is_unfinished(make_pool):
    pool = make_pool(kill_timeout=0)
    recorder = Recorder(pool)
    # On a busy machine, the frame may be given up first.
    with pytest.raises((TaskTimeoutError, WorkerCrashError)):
        await pool.run(garbling.write_and_hang, UNFINISHED["huge length"], timeout=0.05)
    assert await pool.run(os.getpid) != recorder.of("worker:ready")[0].pid


@one_loop
async def test_output_cut_off_by_death_is_reported_as_that_death(beside_a_bystander):
    last_words = [*UNFINISHED.values(), frame(wire.START_FAILED, 0, b"\n")]
    async with beside_a_bystander(crashes=len(last_words)) as pool:
        for data in last_words:
            with pytest.raises(WorkerCrashError) as caught:
                await pool.run(garbling.write_and_exit, data)
            assert (caught.value.cause, caught.value.exit_code) == ("exit", 3)


@one_loop
async def test_a_damaged_pickle_costs_that_call_only(beside_a_bystander):
    async with beside_a_bystander(crashes=0) as pool:
        for data in BAD_PICKLES:
            with pytest.raises(SerializationError, match="result cannot be unpickled"):
                await pool.run(garbling.answer, wire.RESULT, data)
            with pytest.raises(SerializationError, match="result cannot be unpickled"):
                await pool.run(garbling.answer_through_shared_memory, data, len(data))


@one_loop
async def test_a_message_larger_than_its_shared_memory_costs_that_call_only(beside_a_bystander):
    data = pickle.dumps("fine")
    async with beside_a_bystander(crashes=0) as pool:
        assert await pool.run(garbling.answer_through_shared_memory, data, len(data)) == "fine"
        arrays = [[HUGE], [1 << 62], [0], [5 << 20] * 100]
        for sizes in ([HUGE], [len(data) + 1], *([len(data), *claimed] for claimed in arrays)):
            with pytest.raises(SerializationError, match="result cannot be unpickled"):
                await pool.run(garbling.answer_through_shared_memory, data, *sizes)
