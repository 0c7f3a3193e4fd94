"""A user's own hook, alone and beside the built-in ones."""

import ast
import logging
import threading

import pytest

from glasspool import Pool
from glasspool.hooks import Hook
from glasspool.telemetry import instrument
from support import tasks
from support.calls import calls_to, until
from support.programs import ROOT
from support.telemetry_tasks import log, open_spans

pytestmark = pytest.mark.anyio


class Echo(Hook):
    worker_module = "support.echo_hook"

    def __init__(self):
        self.settings, self.records, self.finished = "first", [], []

    def attached(self, pool):
        self.pool = pool
        pool.on("task:finished", self.finished.append)

    def worker_settings(self):
        return self.settings

    def submitted(self, task, task_id):
        return task_id

    def received(self, task, task_id, record):
        self.records.append((task, task_id, *record))

    def got(self, kind):
        return [value for _, _, each, value in self.records if each == kind]


async def test_a_hook_works_beside_the_built_in_ones(make_either, provider, spans, caplog):
    target, pool = make_either()
    instrument(target, metrics=False, tracer_provider=provider)
    target.attach(hook := Echo())
    await pool.run(open_spans)
    await pool.run(log, logging.WARNING, "hello")
    await pool.close()
    assert hook.records[0] == (None, None, "configure", "first")
    assert [record for record in hook.records if record[2] == "scope"] == [
        (event.task, event.task_id, "scope", event.task_id) for event in hook.finished
    ]
    assert hook.records[-1] == (None, None, "close", None)
    assert (len(hook.finished), len(spans()), caplog.messages) == (2, 3, ["hello"])


async def test_settings_are_sent_only_when_they_change(make_pool):
    await (pool := make_pool()).ready()
    pool.attach(hook := Echo())
    for hook.settings in [None, [1], [1], [2], None]:
        await pool.run(tasks.add, 1, 2)
    assert hook.got("configure") == [[1], [2], None]


async def test_a_detached_hook_hears_no_more_and_another_can_take_its_module(make_pool):
    detach = (pool := make_pool()).attach(first := Echo())
    await pool.run(tasks.add, 1, 2)
    with pytest.raises(ValueError, match="already has this hook, or its worker_module"):
        pool.attach(Echo())
    detach()
    detach()
    await pool.run(tasks.add, 1, 2)
    pool.attach(second := Echo())
    await pool.run(tasks.add, 1, 2)
    assert [(len(h.finished), len(h.got("scope"))) for h in (first, second)] == [(1, 1), (1, 1)]


@pytest.mark.parametrize("method", ["submitted", "worker_settings", "received", "flush", "tick"])
async def test_a_hook_that_raises_harms_neither_tasks_nor_other_hooks(make_pool, caplog, method):
    broken = type("Broken", (Echo,), {method: lambda *_: 1 / 0})
    (pool := make_pool()).attach(broken())
    instrument(pool, metrics=False)
    await pool.run(log, logging.WARNING, "hello")
    await until(lambda: pool.stats().listener_errors)
    assert "hello" in caplog.messages
    assert "ZeroDivisionError" in caplog.text


async def test_settings_that_cannot_be_pickled_fail_no_task(make_pool, caplog):
    (pool := make_pool()).attach(hook := Echo())
    hook.settings = threading.Lock()
    assert await pool.run(tasks.add, 1, 2) == 3
    assert pool.stats().listener_errors == 1
    assert "cannot pickle" in caplog.text


async def test_a_hook_sees_each_running_task_its_stack_and_the_queue(make_pool, tmp_path):
    (pool := make_pool(concurrency=2)).attach(hook := Echo())
    stacks = []
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await calls.hold(tasks.poll_cancel)
        [worker] = hook.pool.stats().workers
        older, newer = worker.tasks
        assert (older.name, newer.name) == ("support.tasks.hold", "support.tasks.poll_cancel")
        assert (worker.task, worker.running_for) == (older.name, older.running_for)
        assert hook.pool.queued() == 0
        assert [size > 1_000_000 for size in hook.pool.worker_memory()] == [True]
        hook.pool.request_stack(-1, stacks.append)
        assert [task.id for task in hook.pool.tasks()] == [older.id, newer.id]
        assert [task.id for task in hook.pool.tasks(1)] == [older.id]
        threading.Thread(target=hook.pool.request_stack, args=(newer.id, stacks.append)).start()
        await until(lambda: len(stacks) == 2)
    assert stacks[0] is None
    assert "in poll_cancel" in stacks[1]


def test_only_a_hook_can_be_attached():
    with pytest.raises(TypeError, match=r"an instance of glasspool\.hooks\.Hook"):
        Pool().attach(Hook)


def test_telemetry_uses_no_private_attribute_of_a_pool():
    """Its imports are held by a contract in pyproject.toml."""
    # These belong to dependencies: see test_private_apis.py.
    allowed = {"_upper_bounds", "_sum", "_buckets", "_cache", "_TRACER_PROVIDER", "_span_limits"}
    allowed |= {"_active_span_processor", "_span_processors", "_getframe"}
    allowed |= {"_name", "_documentation", "_labelnames", "_labelvalues", "_value", "_count"}
    allowed |= {"_names_to_collectors"}
    allowed |= {"_current_frames", "_is_gil_enabled"}  # Documented functions of `sys`.
    found = set()
    for path in (ROOT / "telemetry").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "hook"):
                found.add(node.attr)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
                found.add(ast.unparse(node.args[1]).strip("'"))
    assert {name for name in found if name[0] == "_" and not name.endswith("__")} == allowed


async def test_a_hook_that_fails_to_attach_leaves_no_listener(make_pool):
    class Failing(Echo):
        def attached(self, pool):
            super().attached(pool)
            raise OSError("no such file")

    pool, hook = make_pool(), Failing()
    with pytest.raises(OSError, match="no such file"):
        pool.attach(hook)
    await pool.run(abs, 1)
    assert hook.finished == []


def test_a_hook_with_an_async_method_is_refused():
    class Async(Hook):
        async def tick(self):
            pass

    with pytest.raises(TypeError, match="tick cannot be `async def`"):
        Pool().attach(Async())
