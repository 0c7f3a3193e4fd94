"""`batched`: items that wait together run together, and each stays a submission of its own."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import glasspool
from glasspool import (
    Executor,
    Pool,
    QueueFullError,
    SerializationError,
    SharedBuffer,
    TaskTimeoutError,
    UnknownTaskError,
    WorkerCrashError,
)
from support import batched_tasks as fns
from support import tasks
from support.calls import assert_books_balance, calls_to, until
from support.recorder import Recorder

pytestmark = pytest.mark.anyio


async def queue_up(calls, fn, items):
    """Submit the items while the worker is busy, and then free it."""
    held = await calls.hold()
    pending = [await calls.start(partial(fn, item)) for item in items]
    held.gate.open()
    await held
    return pending


async def outcomes(pending):
    ends = []
    for call in pending:
        try:
            ends.append(await call)
        except Exception as error:
            ends.append(error)
    return ends


@pytest.fixture
def run_together(make_pool, tmp_path):
    async def run(fn, items, pool=None, **options):
        async with calls_to(pool or make_pool(), tmp_path) as calls:
            return await outcomes(await queue_up(calls, calls.pool.batched(fn, **options), items))

    return run


@pytest.mark.parametrize("fn", [fns.with_batch, fns.with_batch_later, "with_batch"])
async def test_a_free_worker_takes_all_that_waits_up_to_max_size(make_pool, run_together, fn):
    pool = make_pool(fns.__name__)
    assert await pool.batched(fn)("alone") == ["alone"]
    batches = await run_together(fn, range(5), pool, max_size=3)
    assert batches == [[0, 1, 2]] * 3 + [[3, 4]] * 2


async def test_urgent_items_go_first_and_functions_do_not_mix(make_pool, tmp_path):
    async with calls_to(pool := make_pool(), tmp_path) as calls:
        one, other = pool.batched(fns.with_batch, 2), pool.batched(fns.with_batch)
        asks = [partial(one, "a"), partial(other, "x"), partial(one, "b")]
        pending = await queue_up(calls, lambda ask: ask(), [*asks, partial(one, "c", priority=1)])
        assert await outcomes(pending) == [["c", "a"], ["x"], ["b"], ["c", "a"]]


async def test_max_wait_holds_items_until_the_batch_is_full_or_the_pool_closes(make_pool):
    async with make_pool() as pool, calls_to(pool) as calls:
        assert await pool.batched(fns.with_batch, max_wait=0.01)(0) == [0]
        patient = pool.batched(fns.with_batch, 2, max_wait=1000)
        first = await calls.start(partial(patient, 1))
        assert await pool.run(abs, -1) == 1 and not first.done
        assert await patient(2) == await first == [1, 2]
        last = await calls.start(partial(patient, 3))
        await pool.close()
        assert await last == [3]


async def test_each_item_has_its_own_events_and_a_share_of_the_time(make_pool, tmp_path):
    recorder = Recorder(pool := make_pool())
    obey = pool.batched(fns.obey)

    async def labelled(number):
        with glasspool.labels(number=number):
            await obey(fns.spin)

    async with calls_to(pool, tmp_path) as calls:
        began = time.monotonic()
        await outcomes(await queue_up(calls, labelled, range(4)))
        elapsed = time.monotonic() - began
    name = f"{fns.__name__}.obey"
    for event in "task:queued", "task:started", "task:finished":
        assert [each.labels["number"] for each in recorder.of(event, task=name)] == list("0123")
    finished = recorder.of("task:finished", task=name)
    assert [each.batch_size for each in finished] == [4] * 4
    assert 0.19 < sum(each.duration for each in finished) < elapsed
    assert len({(each.duration, each.cpu) for each in finished}) == 1 and finished[0].cpu > 0.045
    await pool.close()
    assert_books_balance(recorder, pool.stats())


async def test_items_count_against_max_queue(make_pool, run_together):
    *taken, refused = await run_together(fns.with_batch, range(3), make_pool(max_queue=2))
    assert taken == [[0, 1]] * 2 and type(refused) is QueueFullError


async def test_a_bad_item_or_result_fails_alone(run_together):
    items = [int, ValueError, threading.Lock(), fns.FailsToLoad(), fns.lock, fns.FailsToLoad, str]
    first, returned, *uncrossable, last = await run_together(fns.obey, items)
    assert (first, type(returned), last) == (0, ValueError, "")
    assert [type(error) for error in uncrossable] == [SerializationError] * 4
    assert [error.part for error in uncrossable] == ["argument"] * 2 + ["result"] * 2


@pytest.mark.parametrize(
    ("fn", "kind", "text"),
    [
        (partial(fns.returns, [1]), ValueError, "given 2 and returned 1"),
        (partial(fns.returns, None), TypeError, "one result for each item.*NoneType"),
        (partial(fns.returns, "ab"), TypeError, "type str"),
        (partial(fns.returns, {0: 1, 1: 2}), TypeError, "type dict"),
        (partial(tasks.fail, KeyError), KeyError, "1, 2"),
        (partial(fns.returns, threading.Lock()), SerializationError, "callable"),
        ("nothing", UnknownTaskError, "nothing"),
    ],
)
async def test_a_failed_call_gives_each_item_its_own_error(make_pool, run_together, fn, kind, text):
    one, other = await run_together(fn, [1, 2], pool := make_pool())
    assert one is not other
    for error in one, other:
        with pytest.raises(kind, match=text):
            raise error
    assert await pool.run(abs, -1) == 1


async def test_an_array_gives_a_row_to_each_item(run_together):
    assert [list(row) for row in await run_together(fns.rows, [1, 2])] == [[1, -1], [2, -2]]


async def test_items_of_any_size_cross(run_together):
    items = [b"a" * size for size in (1, 100_000, 5_000_000)]
    assert await run_together(tasks.echo, items) == items


@pytest.mark.local_only
async def test_an_item_can_be_a_shared_buffer(run_together):
    await run_together(fns.obey, [partial(tasks.fill, buffer := SharedBuffer(4), 7), int])
    assert bytes(buffer.view) == b"\7" * 4


async def test_a_crash_fails_the_batch_and_names_every_item(make_pool, run_together):
    recorder = Recorder(pool := make_pool())
    *lost, later = await run_together(fns.obey, [int, fns.crash, str], pool, max_size=2)
    assert [(type(error), error.exit_code) for error in lost] == [(WorkerCrashError, 3)] * 2
    assert recorder.of("worker:crash")[0].task_ids == tuple(error.task_id for error in lost)
    assert later == ""


async def test_the_timeout_is_for_the_whole_batch(make_pool, run_together, tmp_path):
    recorder = Recorder(pool := make_pool(kill_timeout=0))
    errors = await run_together(fns.obey, [int, tasks.Gate(tmp_path)], pool, timeout=0.1)
    assert [(type(error), error.timeout) for error in errors] == [(TaskTimeoutError, 0.1)] * 2
    assert [event.task_id for event in recorder.of("worker:timeout")] == [errors[0].task_id]


async def test_cancelling_an_item_costs_the_others_nothing(make_pool, tmp_path):
    recorder, gate = Recorder(pool := make_pool(kill_timeout=0)), tasks.Gate(tmp_path)
    async with calls_to(pool, tmp_path) as calls:
        obey, held = pool.batched(fns.obey), await calls.hold()
        items = [gate, fns.crash, glasspool.cancelled]
        running, waiting, kept = [await calls.start(partial(obey, item)) for item in items]
        await waiting.cancel()
        held.gate.open()
        await until(gate.is_reached)
        await running.cancel()
        gate.open()
        assert await kept is False
    assert not recorder.of("worker:exit")
    await pool.close()
    assert_books_balance(recorder, pool.stats())


async def test_an_item_can_be_followed_and_aborted_inside_its_batch(make_pool, tmp_path):
    pool, gate = make_pool(kill_timeout=0), tasks.Gate(tmp_path)
    items = [partial(glasspool.report_progress, 1, 2), gate]
    async with calls_to(pool, tmp_path) as calls:
        kept, aborted = await queue_up(calls, pool.batched(fns.obey), items)
        await until(lambda: all(task.progress for task in pool.tasks()))
        assert [(task.state, task.worker) for task in pool.tasks()] == [("running", 0)] * 2
        assert pool.abort(pool.tasks()[1].id)
        with pytest.raises(glasspool.TaskAbortedError):
            await aborted
        gate.open()
        assert await kept is None


async def test_a_batch_has_only_the_labels_that_its_items_share(make_pool, tmp_path):
    async with calls_to(pool := make_pool(), tmp_path) as calls:
        obey = pool.batched(fns.obey)

        async def ask(tenant):
            with glasspool.labels(tenant=tenant, route="embed"):
                return (await obey(glasspool.task_info)).labels

        assert await outcomes(await queue_up(calls, ask, "ab")) == [{"route": "embed"}] * 2


def test_a_scripts_own_classes_cross_as_items_and_results(tmp_path):
    program = (
        "import dataclasses, glasspool\n"
        "@dataclasses.dataclass\n"
        "class Box:\n"
        "    value: int\n"
        "with glasspool.Executor(1) as executor:\n"
        "    assert executor.batched(list)(Box(1)) == Box(1)\n"
        "    scale = executor.batched(lambda boxes: [Box(b.value * factor) for b in boxes])\n"
        "    for factor in 2, 3:\n"
        "        assert scale(Box(1)) == Box(factor)\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


async def test_a_batch_is_stopped_once_all_its_callers_have_gone(make_pool, tmp_path):
    gate = tasks.Gate(tmp_path)
    async with calls_to(pool := make_pool(kill_timeout=1000), tmp_path) as calls:
        pending = await queue_up(calls, pool.batched(fns.stop_when_asked), [gate, gate])
        await until(gate.is_reached)
        for call in pending:
            await call.cancel()
        assert await pool.run(abs, -1) == 1


def test_an_executor_batches_the_items_of_several_threads(launcher):
    with Executor(1, launcher=launcher) as executor, ThreadPoolExecutor(3) as threads:
        batches = threads.map(executor.batched(fns.with_batch, 3, max_wait=1000), range(3))
        assert [sorted(batch) for batch in batches] == [[0, 1, 2]] * 3
        with pytest.raises(KeyError):
            executor.batched(fns.obey)(KeyError)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"max_size": 0}, "max_size must be at least 1"),
        ({"max_wait": -1}, "max_wait must be 0 or more"),
        ({"max_wait": 5}, "below the pool's max_queue_wait"),
        ({"timeout": 0}, "timeout must be above 0"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, text):
    with pytest.raises(ValueError, match=text):
        Pool(max_queue_wait=5).batched(fns.obey, **options)
