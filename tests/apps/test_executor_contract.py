"""Each test here passes on the standard library's executor too."""

import asyncio
import concurrent.futures
import itertools
import multiprocessing
import operator
import os
import queue
import sys
import threading
from concurrent.futures import (
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    CancelledError,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
    wait,
)

import pytest

from glasspool import Executor
from support import tasks
from support.batch_tasks import act, double
from support.blocking import wait_until
from support.tasks import Gate

SPAWN = multiprocessing.get_context("spawn")


@pytest.fixture(scope="module", params=[ProcessPoolExecutor, Executor])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def executor(kind):
    with kind(2, mp_context=SPAWN) as executor:
        yield executor


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


def test_submit_passes_any_arguments_and_gives_a_future(executor):
    assert isinstance(executor, concurrent.futures.Executor)
    future = executor.submit(dict, [("a", 1)], fn=2, timeout=3, self=4)
    assert isinstance(future, concurrent.futures.Future)
    assert future.result() == {"a": 1, "fn": 2, "timeout": 3, "self": 4}
    assert executor.submit(os.getpid).result() != os.getpid()


def test_an_exception_is_kept_by_the_future(executor):
    future = executor.submit(tasks.fail, KeyError, "key")
    assert future.exception().args == ("key",)
    with pytest.raises(KeyError):
        future.result()


def test_an_unpicklable_argument_or_result_fails_its_own_future(executor):
    assert "pickle" in str(executor.submit(act, threading.Lock()).exception())
    assert "pickle" in str(executor.submit(act, "unpicklable").exception())
    assert executor.submit(double, 1).result() == 2


def test_a_future_goes_through_its_states(executor, gate):
    futures = [executor.submit(act, gate) for _ in range(12)]
    first, last = futures[0], futures[-1]
    wait_until(gate.is_reached)
    assert (first.running(), first.done(), first.cancel()) == (True, False, False)
    assert "running" in repr(first)
    with pytest.raises(TimeoutError):
        first.result(0)
    assert (last.running(), last.done(), last.cancelled()) == (False, False, False)
    assert last.cancel() and last.cancel()
    assert (last.running(), last.done(), last.cancelled()) == (False, True, True)
    with pytest.raises(CancelledError):
        last.result()
    gate.open()
    assert wait(futures).done == set(futures)
    assert (first.running(), first.done(), first.cancel()) == (False, True, False)


def test_wait_and_as_completed_see_futures_as_they_end(executor, gate):
    slow, failing = executor.submit(act, gate), executor.submit(act, KeyError())
    for when in (FIRST_COMPLETED, FIRST_EXCEPTION):
        assert wait([slow, failing], return_when=when) == ({failing}, {slow})
    ended = as_completed([slow, failing])
    assert next(ended) is failing
    gate.open()
    assert list(ended) == [slow]


def test_callbacks_run_once_in_order_whatever_they_raise(executor, gate, caplog):
    calls = queue.SimpleQueue()
    future = executor.submit(act, gate)
    future.add_done_callback(lambda done: calls.put(done.result()))
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: calls.put("third"))
    gate.open()
    assert [calls.get(), calls.get()] == ["opened", "third"]
    future.add_done_callback(lambda _: calls.put("late"))
    assert calls.get_nowait() == "late" and calls.empty()
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_can_submit_and_cancel(executor, gate, tmp_path):
    calls, trigger = queue.SimpleQueue(), Gate(tmp_path)
    first = executor.submit(act, trigger)
    last = [executor.submit(act, gate) for _ in range(12)][-1]
    first.add_done_callback(lambda _: calls.put((last.cancel(), executor.submit(double, 4))))
    trigger.open()
    cancelled, submitted = calls.get()
    gate.open()
    assert cancelled and last.cancelled()
    assert submitted.result() == 8


@pytest.mark.parametrize("chunksize", [1, 4, 100])
def test_map_zips_its_iterables_and_keeps_their_order(executor, chunksize):
    results = executor.map(pow, range(30), itertools.repeat(2), chunksize=chunksize)
    assert list(results) == [n**2 for n in range(30)]
    assert list(executor.map(double, [], chunksize=chunksize)) == []


def test_map_raises_an_error_in_its_place(executor):
    results = executor.map(act, [1, KeyError(), 3])
    assert next(results) == 1
    with pytest.raises(KeyError):
        next(results)
    assert list(results) == []


def test_map_times_out_and_cancels_what_has_not_started(kind, gate, tmp_path):
    log = tmp_path / "log"
    with kind(1, mp_context=SPAWN) as executor:
        results = executor.map(tasks.step, [log] * 20, range(20), [gate] * 20, timeout=0.01)
        wait_until(gate.is_reached)
        with pytest.raises(TimeoutError):
            next(results)
        gate.open()
    assert len(log.read_text().split()) < 5


def test_map_runs_everything_even_if_nobody_reads(executor, tmp_path):
    executor.map(tasks.touch, [tmp_path / str(n) for n in range(5)])
    wait_until(lambda: len(os.listdir(tmp_path)) == 5)


def test_map_with_a_buffersize_takes_items_as_results_are_read(executor):
    if isinstance(executor, ProcessPoolExecutor) and sys.version_info < (3, 14):
        pytest.skip("the standard library has buffersize from Python 3.14")
    numbers = itertools.count()
    results = executor.map(double, numbers, buffersize=3)
    assert list(itertools.islice(results, 10)) == list(range(0, 20, 2))
    assert next(numbers) <= 13
    with pytest.raises(ValueError, match="buffersize"):
        executor.map(double, [], buffersize=0)


def test_bad_options_raise(kind, executor):
    with pytest.raises(ValueError, match="max_workers"):
        kind(0)
    with pytest.raises(ValueError, match="max_tasks_per_child"):
        kind(max_tasks_per_child=0)
    with pytest.raises(TypeError, match="initializer"):
        kind(initializer=1)
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(double, [1], chunksize=0)


def test_run_in_executor_works(executor):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, double, n) for n in range(3)))

    assert asyncio.run(main()) == [0, 2, 4]


def test_many_threads_each_get_their_own_results(kind):
    def work(base):
        start.wait()
        futures = [executor.submit(double, base + n) for n in range(100)]
        return [future.result() for future in futures]

    start = threading.Barrier(8)
    with kind(2, mp_context=SPAWN) as executor, ThreadPoolExecutor(8) as threads:
        results = itertools.chain(*threads.map(work, range(0, 800, 100)))
        assert list(results) == list(range(0, 1600, 2))


def test_max_tasks_per_child_replaces_workers_and_initializes_each(kind):
    with kind(1, SPAWN, tasks.keep, ("model",), max_tasks_per_child=1) as executor:
        pids = {executor.submit(os.getpid).result() for _ in range(2)}
        assert executor.submit(tasks.kept).result() == ["model"]
    assert len(pids) == 2


def test_a_managers_proxy_works_in_a_worker(executor):
    with SPAWN.Manager() as manager:
        executor.submit(operator.setitem, shared := manager.dict(), "key", 1).result()
        assert shared["key"] == 1


def test_shutdown_finishes_the_work_refuses_more_and_can_be_repeated(kind):
    with kind(1, mp_context=SPAWN) as executor:
        futures = [executor.submit(double, n) for n in range(20)]
    assert [future.result(0) for future in futures] == list(range(0, 40, 2))
    executor.shutdown(cancel_futures=True)
    with executor, pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.map(double, [1])


def test_an_unused_executor_can_be_shut_down(kind):
    executor = kind()
    executor.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)


def test_shutdown_can_cancel_what_has_not_started_and_need_not_wait(kind, gate):
    before = set(threading.enumerate())
    executor = kind(1, mp_context=SPAWN)
    futures = [executor.submit(act, gate) for _ in range(12)]
    wait_until(gate.is_reached)
    executor.shutdown(wait=False, cancel_futures=True)
    wait_until(lambda: all(future.cancelled() for future in futures[4:]))
    gate.open()
    assert futures[0].result() == "opened"
    wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_dropped_executor_finishes_its_work_and_ends(kind):
    before = set(threading.enumerate())
    results = kind(1, mp_context=SPAWN).submit(double, 2)
    assert results.result() == 4
    wait_until(lambda: set(threading.enumerate()) <= before)


PROGRAM = """
import atexit, os, sys, time
from {module} import {name} as ProcessPoolExecutor

model = None

def load(name):
    global model
    model = name

def predict(number):
    time.sleep(0.02)
    print(model, number, flush=True)

if __name__ == "__main__":
    atexit.register(print, "exit")
    executor = ProcessPoolExecutor(max_workers=1, initializer=load, initargs=("net",))
    for number in range(3):
        executor.submit(predict, number)
"""


def test_a_program_sees_initialized_globals_and_finishes_its_work_at_exit(
    kind, run_python, tmp_path
):
    module = "glasspool" if kind is Executor else "concurrent.futures"
    (script := tmp_path / "program.py").write_text(
        PROGRAM.format(module=module, name=kind.__name__)
    )
    assert run_python(script) == ("net 0\nnet 1\nnet 2\nexit\n", "")
