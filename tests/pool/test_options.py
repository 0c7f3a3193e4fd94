"""Options that shape a worker, and every option's bad values."""

import math
import os
import sys
from pathlib import Path

import pytest

from glasspool import Pool, SerializationError, WorkerCrashError
from support import tasks
from support.calls import lines, one_loop

pytestmark = pytest.mark.anyio

NOT_SECONDS = [-1, math.nan, "5", True]
BAD_VALUES = {
    "module": [3, "", "a..b", "a b", "__main__", "missing.py", Path("missing"), Path(".")],
    "name": [None, 3, "", "two\nlines"],
    "size": [0, -1, 1.5, "4", "many", True, None],
    "concurrency": [0, 1.5, None, 1025],
    "timeout": [0, *NOT_SECONDS],
    "kill_timeout": [None, *NOT_SECONDS],
    "kill_on_cancel": [None, 0, "no"],
    "max_queue": [-1, 1.5, "8", math.inf],
    "max_queue_wait": [0, *NOT_SECONDS],
    "max_restarts": [-1, 1.5, None],
    "backoff": [0.5, None],
    "start_timeout": [0, *NOT_SECONDS],
    "initializer": [3],
    "initargs": ["text", 3, (1,)],
    "env": [["A=1"], [], {"A": 1}, {"A=B": "c"}, {"": "c"}, {"A": "\0"}],
    "python": [3, "", "a\0"],
    "python_args": ["-O", [1], ["\0"]],
    "memory_limit": [0, -1, "1G", 0.5],
    "max_tasks_per_worker": [0, 1.5, True],
    "min_size": [-1, 3, 0.5],
    "idle_timeout": [None, *NOT_SECONDS],
    "launcher": ["dask", False],
    "preload": [True, None, 3, "", [3], ["a b"], "tasks.py", [Path("tasks")]],
}


@pytest.mark.parametrize("option", BAD_VALUES)
def test_a_bad_value_raises_at_construction_and_names_its_option(option):
    for value in BAD_VALUES[option]:
        with pytest.raises((TypeError, ValueError), match=rf"^'?{option}\b"):
            Pool(**{"size": 2, option: value})
            pytest.fail(f"{option}={value!r} was accepted")


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="unexpected keyword argument 'max_workers'"):
        Pool(max_workers=2)


def test_options_are_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        Pool(None, 4)


def test_a_bad_environment_value_is_not_shown():
    with pytest.raises(TypeError, match="TOKEN") as caught:
        Pool(env={"TOKEN": b"secret"})
    assert "secret" not in str(caught.value)


def test_name_and_size_are_readable():
    assert (Pool(name="images", size=3).name, Pool(size=3).size) == ("images", 3)
    assert Pool().name == "default"
    assert 1 <= Pool().size == Pool(size="auto").size <= max(1, os.cpu_count() - 1)


@pytest.mark.parametrize("limit", [1e18, math.inf])
async def test_huge_limits_are_no_limits(make_pool, limit):
    options = ["timeout", "kill_timeout", "max_queue_wait", "start_timeout", "idle_timeout"]
    pool = make_pool(min_size=0, memory_limit=8e9, **dict.fromkeys(options, limit))
    assert await pool.run(tasks.add, 1, 2) == 3
    await pool.close(timeout=limit)
    assert pool.stats().state == "closed"


@one_loop
@pytest.mark.parametrize("initializer", [tasks.load, "load"])
async def test_what_the_initializer_returns_is_the_workers_state(make_pool, initializer):
    pool = make_pool("support.tasks", initializer=initializer, initargs=("model",))
    assert await pool.run(tasks.state) == ("model", await pool.run(os.getpid))


@one_loop
async def test_an_initializer_may_be_async(make_pool):
    assert await make_pool(initializer=tasks.load_later, initargs=(2,)).run(tasks.state) == 4


@one_loop
async def test_a_generator_initializer_cleans_up_at_each_planned_exit(make_pool, tmp_path):
    log = tmp_path / "log"
    options = {"initializer": tasks.load_and_clean_up, "initargs": (log,)}
    async with make_pool(max_tasks_per_worker=2, **options) as pool:
        assert [await pool.run(tasks.state) for _ in range(3)] == ["resource"] * 3
        assert lines(log) == ["up", "down", "up"]
    assert lines(log) == ["up", "down", "up", "down"]


@one_loop
async def test_an_initializer_that_cannot_cross_says_so(make_pool):
    pool = make_pool(initializer=tasks.echo, initargs=(tasks.Unpicklable(),))
    with pytest.raises(SerializationError, match="initializer's argument"):
        await pool.ready()


@one_loop
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": "no_such_module"}, "No module named 'no_such_module'"),
        ({"module": "support.tasks", "initializer": "absent"}, "registered as 'absent'"),
    ],
)
async def test_a_wrong_name_fails_the_start_with_the_real_error(make_pool, options, message):
    with pytest.raises(WorkerCrashError, match=message):
        await make_pool(max_restarts=0, **options).ready()


@one_loop
async def test_env_reaches_workers_and_not_the_parent(make_pool):
    assert await make_pool(env={"EXTRA": "a b"}).run(os.getenv, "EXTRA") == "a b"
    assert "EXTRA" not in os.environ


@one_loop
@pytest.mark.local_only
async def test_env_adds_to_the_inherited_environment(make_pool, monkeypatch):
    monkeypatch.setenv("KEPT", "parent")
    monkeypatch.setenv("REPLACED", "parent")
    pool = make_pool(env={"REPLACED": "pool"})
    assert [await pool.run(os.getenv, name) for name in ("KEPT", "REPLACED")] == ["parent", "pool"]


@one_loop
async def test_python_args_are_the_workers_flags(make_pool):
    assert await make_pool(python_args=["-O", "-X", "example=1"]).run(tasks.flags) == (1, "1")


@one_loop
@pytest.mark.local_only
async def test_python_is_the_workers_interpreter(make_pool, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nWRAPPED=yes exec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    pool = make_pool(python=wrapper)
    assert await pool.run(os.getenv, "WRAPPED") == "yes"
    assert await pool.run(tasks.add, 1, 2) == 3


@one_loop
@pytest.mark.local_only
async def test_workers_follow_the_parents_import_path(make_pool, tmp_path, monkeypatch):
    pool = make_pool()
    await pool.ready()
    (tmp_path / "added_late.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert await pool.run(lambda: __import__("added_late").__name__) == "added_late"
