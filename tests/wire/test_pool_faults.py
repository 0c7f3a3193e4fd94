"""The pool fails to handle a sound frame. That is its own fault, and costs as little as it can."""

import os
import pickle

import pytest

from glasspool import PoolError, WorkerCrashError
from glasspool._api.stream import Stream
from glasspool._engine.workers import Workers
from glasspool._scheduling.scheduler import Scheduler
from glasspool._transport import wire
from glasspool._transport.codec import ReceivedPayload
from glasspool._transport.endpoint import Endpoint
from glasspool._transport.wire import frame
from support import garbling, tasks
from support.calls import assert_books_balance, one_loop
from support.recorder import Recorder

pytestmark = [pytest.mark.anyio, one_loop]


@pytest.fixture
def fail_once(monkeypatch):
    def patch(owner, name):
        def fail(*_, **__):
            monkeypatch.undo()
            raise LookupError("a bug")

        monkeypatch.setattr(owner, name, fail)

    return patch


def logged(caplog):
    return [type(record.exc_info[1]) for record in caplog.records if "handle" in record.message]


@pytest.mark.parametrize(
    ("owner", "name", "size"),
    [(Scheduler, "answered", 1), (ReceivedPayload, "load_result", 1 << 20)],
)
async def test_a_fault_with_a_result_costs_that_call_only(
    make_pool, fail_once, caplog, owner, name, size
):
    pool = make_pool()
    recorder = Recorder(pool)
    pid = await pool.run(os.getpid)
    fail_once(owner, name)
    with pytest.raises(PoolError, match=r"the pool failed to handle .* LookupError") as caught:
        await pool.run(bytes, size)
    assert type(caught.value.__cause__) is LookupError
    assert await pool.run(os.getpid) == pid
    assert logged(caplog) == [LookupError]
    await pool.close()
    assert_books_balance(recorder, pool.stats())


async def test_files_left_unread_by_a_fault_never_pass_for_another_result(make_pool, fail_once):
    pool = make_pool()
    fail_once(Endpoint, "receive")
    with pytest.raises(WorkerCrashError, match="the pool failed to handle"):
        await pool.run(bytes, 3 << 20)
    assert set(await pool.run(tasks.echo, b"\1" * (3 << 20))) == {1}


async def test_a_fault_with_an_item_ends_that_stream_only(make_pool, fail_once):
    pool = make_pool()
    pid = await pool.run(os.getpid)
    fail_once(Stream, "add_item")
    with pytest.raises(PoolError, match="the pool failed to handle"):
        async with pool.stream(range, 3) as items:
            pytest.fail(f"{await anext(items)} came after an item that was lost")
    assert await pool.run(os.getpid) == pid


async def test_a_fault_with_a_report_on_a_task_costs_nothing(make_pool, caplog):
    pool = make_pool()
    pid = await pool.run(os.getpid)
    assert await pool.run(garbling.write, frame(wire.STACKS, 0, b"")) is None
    assert await pool.run(os.getpid) == pid
    assert logged(caplog) == [EOFError]


async def test_a_fault_with_a_workers_start_is_named(make_pool, fail_once):
    fail_once(Workers, "worker_ready")
    with pytest.raises(WorkerCrashError, match=r"the pool failed to handle .* LookupError"):
        await make_pool(max_restarts=0).ready()


async def test_a_worker_that_answers_for_an_unknown_task_is_replaced(make_pool):
    pool = make_pool()
    with pytest.raises(WorkerCrashError, match=r"the pool failed to handle .* KeyError"):
        await pool.run(garbling.write_and_hang, frame(wire.RESULT, -7, pickle.dumps(1)))
    assert await pool.run(tasks.add, 1, 2) == 3
