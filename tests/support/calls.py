"""Keeps several calls to a pool in flight from one test, on any event loop."""

import contextlib
import functools
import sysconfig
from collections import Counter

import anyio
import pytest

from support import tasks

frees_memory_at_once = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="free-threaded Python keeps freed memory until it next allocates",
)
# For a test in which the kind of event loop makes no difference.
one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def until(condition):
    """For what gives no event, such as a file that a task writes."""
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.002)


def lines(path):
    return path.read_text().split() if path.exists() else []


class Pending:
    """A call in flight. Awaiting it gives its result or raises its error."""

    def __init__(self):
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._value = self._error = None

    async def _run(self, call, task_status=anyio.TASK_STATUS_IGNORED):
        with self._scope:
            task_status.started()
            try:
                self._value = await call()
            except Exception as error:
                self._error = error
        self._ended.set()

    @property
    def done(self):
        return self._ended.is_set()

    async def cancel(self):
        self._scope.cancel()
        await self._ended.wait()

    def __await__(self):
        yield from self._ended.wait().__await__()
        if self._error is not None:
            raise self._error
        return self._value


class Calls:
    def __init__(self, pool, group, folder):
        self.pool, self._group, self._folder = pool, group, folder

    async def start(self, call):
        """Returns when `call` has reached its first wait, so calls begin in the order written."""
        pending = Pending()
        await self._group.start(pending._run, call)
        return pending

    async def together(self, *calls):
        """Begin the calls in one turn of the loop. Only asyncio keeps their order."""
        pending = [Pending() for _ in calls]
        for each, call in zip(pending, calls, strict=True):
            self._group.start_soon(each._run, call)
        await anyio.wait_all_tasks_blocked()
        return pending

    async def run(self, fn, *args, **options):
        return await self.start(functools.partial(self.pool.run, fn, *args, **options))

    async def hold(self, fn=tasks.hold, *args, **options):
        """Returns a call that is running and stays so until its `gate` is opened."""
        gate = tasks.Gate(self._folder)
        pending = await self.run(fn, gate, *args, **options)
        await until(lambda: gate.is_reached() or pending.done)
        if not gate.is_reached():
            await pending
        pending.gate = gate
        return pending


@contextlib.asynccontextmanager
async def calls_to(pool, folder=None):
    """Calls still in flight at the end of the block are cancelled."""
    try:
        async with anyio.create_task_group() as group:
            yield Calls(pool, group, folder)
            group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None


def assert_books_balance(recorder, stats):
    """For a closed pool: one end for each task and process, and counts that agree with them."""
    finished = recorder.of("task:finished")
    submitted = {e.task_id for e in recorder.of("task:queued") + recorder.of("worker:rejected")}
    assert sorted(event.task_id for event in finished) == sorted(submitted)
    outcomes = Counter(event.outcome for event in finished)
    assert stats.completed == outcomes["ok"]
    assert stats.failed == outcomes["error"] + outcomes["timeout"] + outcomes["crash"]
    assert (stats.cancelled, stats.rejected) == (outcomes["cancelled"], outcomes["rejected"])
    ends = Counter(e.pid for e in recorder.of("worker:crash") + recorder.of("worker:exit") if e.pid)
    assert set(ends.values()) == {1}
    assert {event.pid for event in recorder.of("worker:ready")} <= set(ends)
    assert stats.restarts == len(recorder.of("worker:respawned"))
    assert (stats.queued, stats.running, stats.ready) == (0, 0, 0)
