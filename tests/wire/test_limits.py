"""Limits that docs/guarantees.md states on what a call carries."""

import os

import pytest

from glasspool import SerializationError, UnknownTaskError
from support import garbling, tasks
from support.calls import one_loop
from support.recorder import Recorder

pytestmark = [pytest.mark.anyio, one_loop]

TOO_DEEP = 200_000


async def test_ordinary_nesting_crosses_both_ways(make_pool):
    pool = make_pool()
    assert garbling.depth_of(await pool.run(tasks.echo, garbling.nested(300))) == 300


async def test_nesting_too_deep_to_pickle_fails_that_call_and_names_the_part(make_pool):
    pool = make_pool()
    pid = await pool.run(os.getpid)
    with pytest.raises(SerializationError, match=r"argument .* RecursionError"):
        await pool.run(garbling.depth_of, garbling.nested(TOO_DEEP))
    with pytest.raises(SerializationError, match=r"result .* RecursionError"):
        await pool.run(garbling.nested, TOO_DEEP)
    assert await pool.run(os.getpid) == pid


async def test_a_long_name_is_cut_in_events_and_its_task_still_runs(make_pool, tmp_path):
    stem = "n" * 300
    module = tmp_path / "long_names.py"
    module.write_text(
        "from glasspool import register\n"
        f"register('{stem}a')(lambda: 'a')\n"
        f"register('{stem}b')(lambda: 'b')\n"
    )

    def function():
        return "c"

    function.__qualname__ = stem
    pool = make_pool(module)
    recorder = Recorder(pool)
    assert [await pool.run(task) for task in (stem + "a", stem + "b", function)] == ["a", "b", "c"]
    assert [len(event.task) for event in recorder.of("task:finished")] == [200] * 3


async def test_a_huge_unknown_name_gives_a_short_error(make_pool):
    with pytest.raises(UnknownTaskError) as caught:
        await make_pool().run("n" * 1_000_000)
    assert caught.value.name == "n" * 200
    assert len(str(caught.value)) < 500


async def test_a_huge_message_reaches_the_caller_whole_and_events_cut(make_pool):
    pool = make_pool()
    recorder = Recorder(pool)
    with pytest.raises(ValueError) as caught:
        await pool.run(tasks.fail, ValueError, "m" * 100_000)
    assert len(str(caught.value)) == 100_000
    error = recorder.of("task:finished")[0].error
    assert len(error.message) == 4000
    assert len(error.stack.replace("\n[...]\n", "")) == 32_000
