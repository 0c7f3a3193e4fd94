"""Common mistakes get an error that says what to do."""

import queue
import sys
import time

import pytest

from glasspool import Executor, Pool, PoolClosedError, SerializationError, SharedBuffer
from support.batch_tasks import each
from support.calls import one_loop

pytestmark = pytest.mark.anyio


def test_a_pool_is_no_synchronous_context_manager():
    with pytest.raises(TypeError, match="Executor"), Pool():
        pass


def test_a_positional_size_points_to_the_option():
    with pytest.raises(TypeError, match="size="):
        Pool(4)


@one_loop
@pytest.mark.local_only
async def test_what_cannot_cross_is_named_with_its_remedy(make_pool):
    pool = make_pool()
    script = {"__name__": "__main__", "jobs": queue.Queue()}
    exec("def helper(): return jobs.empty()\ndef task(): return helper()", script)
    with pytest.raises(SerializationError, match="'jobs', which helper uses"):
        await pool.run(script["task"])
    with pytest.raises(SerializationError, match=r"Pool\.stream"):
        await pool.run(each, [1])
    with pytest.raises(SerializationError, match="SharedBuffer itself"):
        await pool.run(len, SharedBuffer(1).view)


@one_loop
@pytest.mark.local_only
async def test_a_local_pydantic_model_does_not_bring_the_locals_around_it(make_pool):
    from pydantic import BaseModel

    pool = make_pool()

    class Job(BaseModel):
        x: int

    assert await pool.run(lambda job: job.model_copy(update={"x": 2}), Job(x=1)) == Job(x=2)
    assert await pool.run(lambda: sys.argv) == sys.argv


@one_loop
@pytest.mark.parametrize("method", ["run", "map", "imap", "stream"])
async def test_a_keyword_for_the_task_points_to_partial(method):
    with pytest.raises(TypeError, match=rf"{method}\(\).*functools\.partial\(fn, dpi="):
        await getattr(Pool(), method)(print, [1], dpi=3)


def test_an_executors_error_gives_no_advice_that_is_for_a_pool():
    with Executor(1) as executor:
        future = executor.submit(time.sleep, 60)
        while not future.running():
            time.sleep(0.003)
        executor.kill_workers()
    assert isinstance(future.exception(), PoolClosedError)
    assert "await" not in str(future.exception())


def test_an_executor_points_a_tasks_keyword_to_partial():
    with Executor(1) as executor:
        for method in (executor.run, executor.map):
            with pytest.raises(TypeError, match=r"partial\(fn, base=\.\.\.\)"):
                method(int, "7", base=8)


def test_return_exceptions_on_an_executor_points_to_submit():
    with Executor(1) as executor, pytest.raises(TypeError, match=r"submit\(\) each"):
        executor.map(abs, [1], return_exceptions=True)
