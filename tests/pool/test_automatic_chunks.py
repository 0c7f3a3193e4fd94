"""With no `chunksize`, a batch gives what it gives with `chunksize=1`, in fewer tasks."""

import asyncio
import concurrent.futures
import copy
import functools
import itertools
import random
import threading
import time
from collections import Counter

import anyio
import pytest

from glasspool import Executor, PoolClosedError, PoolError, TaskTimeoutError
from support import chunk_tasks as tasks
from support.batch_tasks import Unloadable, double
from support.blocking import wait_until
from support.calls import assert_books_balance, calls_to, one_loop, until
from support.chunk_tasks import perform
from support.reading import read
from support.recorder import Recorder
from support.tasks import Gate

pytestmark = pytest.mark.anyio

COUNT = 600
TIMEOUT = 0.5
HARMLESS = ["slow", "fork", "large result", "reused result", "text"]
ERRORS = ["raise", "unpicklable result", "unloadable result", threading.Lock(), Unloadable()]
DEATHS = ["exit", "segfault"]
HANGS = ["hang", "hold the GIL"]


class Log:
    """The numbers of the items that workers have started."""

    def __init__(self, path):
        self.path = path
        self.options = {"initializer": tasks.open_log, "initargs": (path,), "kill_timeout": 0}

    def numbers(self):
        return [*map(int, self.path.read_bytes().split())] if self.path.exists() else []

    def take(self):
        numbers = self.numbers()
        self.path.write_bytes(b"")
        return numbers


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def items_with(rng, *actions):
    """Each action goes to a few neighbours, late enough in the batch for chunks to have formed."""
    items = [(number, "echo") for number in range(COUNT)]
    for action in actions:
        at = rng.randrange(100, COUNT)
        for number in range(at, min(at + (1 if action in DEATHS + HANGS else 3), COUNT)):
            items[number] = number, action
    return items


async def one_by_one(items):
    for item in items:
        yield item


def shown(result):
    """A result or an error, without what differs from run to run."""
    if isinstance(result, PoolError):
        details = (getattr(result, name, None) for name in ("part", "exit_code", "signal"))
        return type(result).__name__, *details
    return type(result).__name__, repr(result)


async def outcome(opening):
    """The results of an `imap`, and then the error that ended it."""
    results = []
    try:
        await read(opening, results)
    except Exception as error:
        results.append(error)
    return [*map(shown, results)]


def tasks_of(pool):
    stats = pool.stats()
    return stats.completed + stats.failed + stats.cancelled


async def test_quick_items_go_in_few_tasks(make_pool):
    pool, steps = make_pool(size=2), []
    recorder = Recorder(pool)
    numbers = range(20_000)
    expected = [number * 2 for number in numbers]
    for source in (list, iter, one_by_one):
        assert await pool.map(double, source(numbers), progress=steps.append) == expected
        assert await read(pool.imap(double, source(numbers))) == expected
        assert sorted(await read(pool.imap(double, source(numbers), ordered=False))) == expected
    assert sum(steps) == 3 * len(numbers)
    assert tasks_of(pool) < 9 * len(numbers) / 10
    await pool.close()
    assert_books_balance(recorder, pool.stats())


@one_loop
@pytest.mark.parametrize("seed", range(6))
async def test_a_fault_costs_one_item_and_nothing_runs_twice(make_pool, launcher, log, seed):
    rng = random.Random(seed)
    pool = make_pool(size=rng.choice([1, 2]), **log.options)
    hangs = HANGS[seed : seed + 1]
    items = items_with(rng, *HARMLESS, *ERRORS, rng.choice(DEATHS), *hangs)
    fn, source = rng.choice([perform, tasks.perform_later]), rng.choice([list, iter, one_by_one])
    options = {"return_exceptions": True, "timeout": TIMEOUT if hangs else None}
    expected = [*map(shown, await pool.map(fn, source(items), chunksize=1, **options))]
    ran, steps = log.take(), []
    assert tasks_of(pool) == COUNT
    if seed % 2:
        got = await outcome(pool.imap(fn, source(items), progress=steps.append, **options))
    else:
        got = [*map(shown, await pool.map(fn, source(items), progress=steps.append, **options))]
    assert got == expected
    assert sum(steps) == COUNT
    assert (tasks_of(pool) < 2 * COUNT) == (launcher is None)  # On Dask, these stay single.
    order = list if pool.size == 1 else sorted
    assert order(log.take()) == order(ran)


@one_loop
@pytest.mark.parametrize(
    "fault", [*ERRORS, *DEATHS, *HANGS], ids=lambda f: f if type(f) is str else type(f).__name__
)
async def test_a_fault_ends_a_batch_where_it_does_with_single_items(make_pool, log, fault):
    rng = random.Random(str(type(fault)) if type(fault) is not str else fault)
    pool = make_pool(size=2, timeout=TIMEOUT if fault in HANGS else None, **log.options)
    items = items_with(rng, "text", "reused result", fault)
    expected = await outcome(pool.imap(perform, items, chunksize=1))
    assert len(expected) < COUNT
    assert await outcome(pool.imap(perform, items)) == expected
    with pytest.raises(Exception) as raised:
        await pool.map(perform, items)
    assert shown(raised.value)[0] == expected[-1][0]


@pytest.mark.parametrize("seed", range(3))
def test_an_executor_runs_every_item_once_even_if_its_reader_stops_at_a_fault(launcher, log, seed):
    rng = random.Random(seed)
    items = items_with(rng, "text", "slow", "raise", "unpicklable result", rng.choice(DEATHS))
    seen = []
    for chunksize in (1, None):
        with Executor(rng.choice([1, 2]), launcher=launcher, **log.options) as executor:
            results = executor.map(perform, rng.choice([list, iter])(items), chunksize=chunksize)
        assert sorted(log.take()) == [*range(COUNT)]
        seen.append([])
        with pytest.raises(Exception) as raised:
            for result in results:
                seen[-1].append(result)
        seen[-1].append(shown(raised.value))
    assert seen[0] == seen[1]


@one_loop
@pytest.mark.local_only  # A request to stop takes time to reach a node.
@pytest.mark.parametrize("seed", range(3))
async def test_no_item_starts_after_a_cancel(make_pool, log, tmp_path, seed):
    pool, gate = make_pool(**{**log.options, "kill_on_cancel": False}), Gate(tmp_path)
    at = random.Random(seed).randrange(100, COUNT)
    items = [(number, gate if number == at else "echo") for number in range(2 * COUNT)]
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(perform, items))
        await until(gate.is_reached)
        await batch.cancel()
    gate.open()
    await pool.close()
    assert log.take() == [*range(at + 1)]


@one_loop
@pytest.mark.parametrize("seed", range(3))
async def test_leaving_an_imap_at_any_point_runs_nothing_twice(make_pool, log, seed):
    rng, pool = random.Random(seed), make_pool(size=2, **log.options)
    recorder = Recorder(pool)
    items = items_with(rng, "slow", "slow", "large result")
    async with pool.imap(perform, items, ordered=False) as results:
        for _ in range(wanted := rng.randrange(100, COUNT)):
            await anext(results)
    await pool.close()
    runs = Counter(log.take())
    assert len(runs) >= wanted
    assert set(runs.values()) == {1}
    assert_books_balance(recorder, pool.stats())


@one_loop
async def test_the_timeout_is_for_one_item(make_pool):
    items = [0] * 300 + [0.1] * 7
    assert await make_pool().map(tasks.nap, items, timeout=TIMEOUT) == items


@one_loop
@pytest.mark.local_only
async def test_a_long_timeout_is_also_for_one_item(make_pool):
    """A timeout counts as long from 5 s, so this lowers that mark in the worker."""
    lower = "import glasspool._worker.chunks as chunks; chunks._LONG_TIMEOUT = 0"
    pool = make_pool(initializer=exec, initargs=(lower, {}), timeout=TIMEOUT, kill_timeout=0)
    items = [0] * 300 + [0.1] * 7
    assert await pool.map(tasks.nap, items) == items

    def block_the_loop(count):
        if not blocked and count > 100:
            blocked.append(asyncio.get_running_loop().call_later(0.002, time.sleep, 1))

    blocked, items = [], [0] * 1000 + [0.1] * 7
    assert await pool.map(tasks.nap, items, progress=block_the_loop) == items
    with pytest.raises(TaskTimeoutError) as raised:
        await pool.map(tasks.nap, [0] * 300 + [600])
    assert raised.value.timeout == TIMEOUT
    assert "in nap" in raised.value.stack


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_slow_item_holds_back_no_other(make_pool, log, tmp_path, concurrency):
    pool = make_pool(size=3 - concurrency, concurrency=concurrency, **log.options)
    gate, steps = Gate(tmp_path), []
    items = [(number, gate if number == 300 else "echo") for number in range(COUNT)]
    async with pool.imap(perform, items, ordered=False) as results:
        others = [await anext(results) for _ in range(COUNT - 1)]
        assert sorted(others) == [number for number in range(COUNT) if number != 300]
        gate.open()
        assert await anext(results) == 300
    items[300] = 300, (gate := Gate(tmp_path))
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(perform, items, progress=steps.append))
        await until(lambda: sum(steps) == COUNT - 1)
        gate.open()
        assert await batch == [*range(COUNT)]


@one_loop
@pytest.mark.local_only
async def test_items_that_wait_overlap_after_quick_ones(make_pool, log, tmp_path):
    pool, gates = make_pool(concurrency=4, **log.options), [Gate(tmp_path) for _ in range(4)]
    items = [*enumerate(["echo"] * COUNT + gates + ["echo"] * COUNT)]
    async with calls_to(pool) as calls:
        batch = await calls.start(lambda: pool.map(perform, items))
        await until(lambda: all(gate.is_reached() for gate in gates))
        for gate in gates:
            gate.open()
        assert await batch == [*range(len(items))]


async def test_a_source_that_waits_is_not_waited_on_to_fill_a_chunk(make_pool):
    async def source():
        for number in range(1001):
            yield number
        await anyio.sleep_forever()

    async with make_pool().imap(double, source()) as results:
        assert [await anext(results) for _ in range(1001)] == [*range(0, 2002, 2)]


def test_an_executor_runs_items_while_its_source_waits(launcher, log):
    def source():
        yield from range(1001)
        wait_until(lambda: len(log.numbers()) == 1001)

    with Executor(1, launcher=launcher, **log.options) as executor:
        assert [*executor.map(perform, source())] == [*range(1001)]


@one_loop
async def test_each_item_gets_its_own_copy_of_all_that_it_could_change(make_pool):
    pool, shared = make_pool(), []

    def refilled():
        for number in range(COUNT):
            shared[:] = range(number % 7)
            yield shared

    assert await pool.map(tasks.grow, [shared] * COUNT) == [1] * COUNT
    assert await pool.map(functools.partial(tasks.grow, shared), range(COUNT)) == [1] * COUNT
    assert await pool.map(tasks.grow, refilled()) == [n % 7 + 1 for n in range(COUNT)]
    assert tasks_of(pool) < COUNT


@one_loop
async def test_items_that_share_something_deep_inside_each_get_a_copy(make_pool):
    pool, shared, data = make_pool(), [], bytearray()
    one_tuple, one_box = (shared,), tasks.Box(shared)
    for make in (
        lambda: {"a": shared, "b": 1},
        lambda: ([{"a": shared}], "b"),
        lambda: tasks.Box(shared),
        lambda: [one_tuple],
        lambda: (one_box, 1),
        lambda: {"a": data},
        lambda: [own := [], own],
    ):
        # The first items share nothing, so that a look at those alone would be misled.
        items = [make() if number % 50 > 40 else [[]] for number in range(COUNT)]
        expected = [tasks.grow_inside(copy.deepcopy(item)) for item in items]
        assert await pool.map(tasks.grow_inside, items) == expected
    assert tasks_of(pool) < 2 * COUNT


@one_loop
async def test_a_result_is_kept_as_it_was_though_the_next_item_changes_it(make_pool):
    pool = make_pool()
    for shape in ("dict", "list", "box", "tuple of list", "dict of bytes", "box of dict"):
        fn = functools.partial(tasks.refill, shape)
        expected = [repr(fn(number)) for number in range(COUNT)]
        assert [*map(repr, await pool.map(fn, range(COUNT)))] == expected
        assert [*map(repr, await read(pool.imap(fn, range(COUNT))))] == expected
    assert tasks_of(pool) < 4 * COUNT


@one_loop
async def test_an_imap_takes_few_items_ahead_once_they_are_large(make_pool):
    pool, taken = make_pool(), itertools.count()
    sizes = (0 if next(taken) < 5000 else 300_000 for _ in itertools.count())
    async with pool.imap(len, map(bytes, sizes)) as results:
        assert [await anext(results) for _ in range(5020)] == [0] * 5000 + [300_000] * 20
        assert next(taken) < 5100


@one_loop
async def test_an_imap_runs_few_items_ahead_once_results_are_large(make_pool, log):
    pool = make_pool(**log.options)
    items = ((n, "echo" if n < 20_000 else "large result") for n in itertools.count())
    async with pool.imap(perform, items) as results:
        for _ in range(20_020):
            await anext(results)
        await until(lambda: not (pool.stats().queued or pool.stats().running))
        assert len(log.numbers()) < 20_100


@one_loop
async def test_max_tasks_per_worker_counts_items(make_pool):
    pool = make_pool(max_tasks_per_worker=100)
    recorder = Recorder(pool)
    await pool.map(double, range(300))
    assert [*Counter(event.pid for event in recorder.of("task:finished")).values()] == [100] * 3


@one_loop
async def test_close_ends_an_imap_after_every_item_that_ran(make_pool, log):
    pool, seen = make_pool(size=2, **log.options), []
    async with pool.imap(perform, itertools.count()) as results:
        seen += [await anext(results) for _ in range(COUNT)]
        await pool.close()
        with pytest.raises(PoolClosedError):
            async for result in results:
                seen.append(result)
    assert seen == sorted(log.take())


def test_an_executor_starts_a_later_call_after_all_the_items_of_a_map(launcher, log):
    items = items_with(random.Random(0), "slow", "raise")
    with Executor(1, launcher=launcher, **log.options) as executor:
        executor.map(perform, items)
        executor.map(perform, range(COUNT, 2 * COUNT))
        executor.submit(perform, 2 * COUNT)
    assert log.take() == [*range(2 * COUNT + 1)]


@pytest.mark.local_only  # A request to stop takes time to reach a node.
@pytest.mark.parametrize("how", ["shutdown", "close"])
def test_an_executor_cancels_the_items_that_have_not_started(launcher, log, tmp_path, how):
    gate = Gate(tmp_path)
    items = [(number, gate if number == 300 else "echo") for number in range(100_000)]
    with Executor(1, launcher=launcher, **log.options) as executor:
        results = executor.map(perform, items)
        assert next(results) == 0
        wait_until(gate.is_reached)
        if how == "shutdown":
            executor.shutdown(wait=False, cancel_futures=True)
            wait_until(lambda: executor.stats().state == "closing")
        else:
            results.close()
            later = executor.submit(int)
            wait_until(lambda: executor.stats().backlog)
        gate.open()
    assert log.take() == [*range(301)]
    if how == "shutdown":
        assert [*itertools.islice(results, 300)] == [*range(1, 301)]
        with pytest.raises(concurrent.futures.CancelledError):
            next(results)
    else:
        assert later.result() == 0


def test_an_executor_maps_several_iterables_in_few_tasks(launcher):
    with Executor(2, launcher=launcher) as executor:
        sums = executor.map(tasks.plus, range(20_000), itertools.count())
        assert [*sums] == [*range(0, 40_000, 2)]
        assert [*executor.map(tasks.grow, itertools.repeat([]), range(COUNT))] == [1] * COUNT
        assert tasks_of(executor) < 2000


def test_the_source_of_an_executors_map_may_use_the_executor(launcher):
    with Executor(1, launcher=launcher) as executor:
        for chunksize in (None, 4):
            source = (executor.run(double, number) for number in range(10))
            assert [*executor.map(double, source, chunksize=chunksize)] == [*range(0, 40, 4)]


@one_loop
async def test_a_map_whose_items_all_fail_on_the_spot_can_be_cancelled(make_pool):
    pool, unpicklable = make_pool(), functools.partial(tasks.plus, threading.Lock())
    await pool.ready()
    with anyio.move_on_after(0.05) as scope:
        await pool.map(unpicklable, range(10**12), return_exceptions=True)
    assert scope.cancelled_caught
