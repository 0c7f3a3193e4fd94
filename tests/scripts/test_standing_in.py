"""What programs and libraries that were written for ProcessPoolExecutor rely on."""

import asyncio
import gc
import os
import pickle
import threading
import weakref
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

from glasspool import Executor, Pool, SerializationError, WorkerCrashError
from support import tasks


@pytest.fixture(scope="module")
def executor():
    with Executor(1) as executor:
        yield executor


def refilled(buffer):
    for number in range(100):
        buffer[0] = number
        yield buffer


def first(buffer):
    return int(buffer[0])


each_buffer = pytest.mark.parametrize(
    "buffer",
    [np.zeros(4), np.zeros(50_000), bytearray(4), [0], {}],
    ids=["array", "large array", "bytearray", "list", "dict"],
)


@each_buffer
@pytest.mark.parametrize("options", [{}, {"chunksize": 7}], ids=["default", "chunks"])
def test_executor_map_sees_each_filling_of_a_reused_buffer(executor, buffer, options):
    assert list(executor.map(first, refilled(buffer), **options)) == list(range(100))


@pytest.mark.parametrize("options", [{}, {"chunksize": 7}], ids=["default", "chunks"])
def test_pool_map_and_imap_see_each_filling_of_a_reused_array(options):
    async def refilled_async():
        for array in refilled(np.zeros(4)):
            yield array

    async def main():
        async with Pool(size=1) as pool:
            for items in (refilled(np.zeros(4)), refilled(np.zeros(50_000)), refilled_async()):
                assert await pool.map(first, items, **options) == list(range(100))
            async with pool.imap(first, refilled(np.zeros(4)), **options) as results:
                assert [result async for result in results] == list(range(100))

    asyncio.run(main())


def test_a_crash_is_a_broken_process_pool_but_the_executor_goes_on(executor):
    with pytest.raises(BrokenProcessPool) as caught:
        executor.submit(os._exit, 1).result()
    assert isinstance(caught.value, WorkerCrashError)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), BrokenProcessPool)
    assert executor.submit(abs, -1).result() == 1


def test_an_argument_or_result_that_cannot_cross_is_a_pickling_error(executor):
    for call in ((tasks.echo, (n for n in ())), (threading.Condition,)):
        with pytest.raises(pickle.PicklingError) as caught:
            executor.submit(*call).result()
        assert isinstance(caught.value, SerializationError)


@pytest.mark.parametrize("options", [{}, {"chunksize": 3}, {"buffersize": 2}], ids=str)
def test_map_keeps_no_result_that_it_has_yielded(executor, options):
    results = executor.map(tasks.Point, range(9), **options)
    references = [weakref.ref(next(results)) for _ in range(5)]
    executor.submit(int).result()  # The pool's thread has then finished with the earlier results.
    gc.collect()
    assert [reference() for reference in references] == [None] * 5
    assert [point.x for point in results] == [5, 6, 7, 8]


@pytest.mark.parametrize("keyword", ["scheduler", "pool"])
def test_dask_keeps_every_worker_busy(printed, keyword):
    top = """
        import os, time
        import glasspool

        def meet(index):
            open(f"arrived-{index}", "w").close()
            deadline = time.monotonic() + 20
            while not all(os.path.exists(f"arrived-{other}") for other in range(3)):
                assert time.monotonic() < deadline
                time.sleep(0.01)
            return os.getpid()
    """
    main = f"""
        import dask
        with glasspool.Executor(3) as executor, dask.config.set(num_workers=None):
            options = {{"scheduler": "processes", {keyword!r}: executor}}
            pids = dask.compute(*map(dask.delayed(meet), range(3)), chunksize=1, **options)
            print(executor._max_workers, len(set(pids)))
    """
    assert printed(top, main) == ["3 3"]


SHARING = """
    import multiprocessing, os
    from glasspool import Executor

    def keep(*shared):
        global lock, queue, counter, array, event
        lock, queue, counter, array, event = shared

    def count(index):
        for _ in range(200):
            with lock:
                array[0] += 1
            with counter.get_lock():
                counter.value += 1
        queue.put(index)
        event.set()

    def share(context):
        raw = context.Array("i", 1, lock=False)
        return context.Lock(), context.SimpleQueue(), context.Value("i"), raw, context.Event()
"""


def test_multiprocessing_objects_work_in_initargs_as_under_spawn(printed, form):
    main = """
        context = multiprocessing.get_context("spawn")
        shared = _, results, total, cells, flag = share(context)
        with Executor(2, context, keep, shared) as executor:
            list(executor.map(count, range(4)))
            executor.submit(os._exit, 1).exception()
            list(executor.map(count, range(4, 8)))
        print(total.value, cells[0], flag.is_set(), sorted(results.get() for _ in range(8)))
    """
    assert printed(SHARING, main, form) == [f"1600 1600 True {list(range(8))}"]


def test_a_queue_in_initargs_delivers_what_was_put_just_before_shutdown(printed):
    top = """
        import multiprocessing
        from glasspool import Executor

        def keep(shared):
            global queue
            queue = shared

        def put(item):
            queue.put(item)
    """
    main = """
        items = multiprocessing.get_context("spawn").Queue()
        with Executor(1, initializer=keep, initargs=(items,)) as executor:
            list(executor.map(put, range(50)))
        print([items.get(timeout=10) for _ in range(50)] == list(range(50)))
    """
    assert printed(top, main) == ["True"]


def test_a_lock_made_for_fork_gives_an_error_with_the_cure(printed):
    main = """
        try:
            with Executor(1, None, keep, share(multiprocessing.get_context("fork"))) as executor:
                executor.submit(count, 0).result()
        except Exception as error:
            print(error)
    """
    shown = "\n".join(printed(SHARING, main))
    assert "get_context(" in shown and "spawn" in shown


def test_a_multiprocessing_lock_as_a_tasks_argument_gives_an_error_with_the_cure(printed):
    main = """
        with Executor(1) as executor:
            print(executor.submit(id, multiprocessing.get_context("spawn").Lock()).exception())
    """
    assert "initargs" in "\n".join(printed(SHARING, main))
