"""`profile` says where tasks spend their time."""

import json
import sys
import threading

import anyio
import psutil
import pytest

from glasspool import Executor, PoolClosedError, Profile, WorkerCrashError
from glasspool.hooks import Hook
from support import profiled_tasks as profiled
from support import tasks
from support.calls import calls_to, one_loop, until

pytestmark = pytest.mark.anyio

HOLD = "support.tasks.hold"


def time_in(profile, function):
    return sum(
        seconds
        for stack, seconds in profile.stacks.items()
        if any(part.startswith(f"{function} (") for part in stack)
    )


def task_names(profile):
    return {line.rpartition(" ")[0].split(";")[0] for line in profile.folded().splitlines()}


async def profile_of(pool, *calls):
    """A profile that begins before the calls and ends after them."""
    async with calls_to(pool) as running:
        profile = await running.start(lambda: pool.profile(600))
        for call in calls:
            await call()
        await pool.run(profiled.asleep, 0.3)  # Workers send what they have every 0.1 s.
        await pool.close()
        return await profile


@one_loop
async def test_a_known_split_with_c_holding_the_gil_is_right_to_a_tenth(make_pool):
    pool, spent = make_pool(), {}

    async def run():
        spent.update(await pool.run(profiled.split))

    profile = await profile_of(pool, run)
    own = {k: v for k, v in profile.stacks.items() if k[0] == "support.profiled_tasks.split"}
    measured = {part: time_in(Profile(own, 0), part) for part in ("in_python", "in_c", "asleep")}
    assert measured == pytest.approx(spent, rel=0.1)


async def test_each_busy_worker_counts_for_the_whole_time_and_idle_ones_for_none(
    make_pool, tmp_path
):
    pool = make_pool(size=3)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await calls.hold()
        profile = await pool.profile(0.3)
    assert task_names(profile) == {HOLD}
    assert sum(profile.stacks.values()) == pytest.approx(0.6, rel=0.1)
    assert all(stack[1].startswith(f"hold ({tasks.__file__}:") for stack in profile.stacks)


@one_loop
@pytest.mark.parametrize("concurrency", [1, 2])
async def test_an_async_task_that_starts_later_is_seen_waiting_and_running(make_pool, concurrency):
    pool = make_pool(concurrency=concurrency)
    profile = await profile_of(pool, lambda: pool.run(profiled.waits_then_computes, 0.3))
    assert time_in(profile, "sleep") > 0.1
    assert time_in(profile, "in_python") > 0.1
    for stack in profile.stacks:
        if stack[-1].startswith(("sleep (", "in_python (")):
            assert stack[0] == "support.profiled_tasks.waits_then_computes"
            assert stack[1].startswith("waits_then_computes (")


@one_loop
async def test_tasks_that_share_a_worker_each_have_their_own_stack(make_pool, tmp_path):
    pool = make_pool(concurrency=2)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await calls.run(profiled.asleep, 600)
        while not time_in(profile := await pool.profile(0.2), "asleep"):
            pass
        await pool.destroy()
    assert {(stack[0], stack[1].split()[0]) for stack in profile.stacks if stack[1:]} >= {
        (HOLD, "hold"),
        ("support.profiled_tasks.asleep", "asleep"),
    }
    assert not any(stack[0] == HOLD and "asleep (" in str(stack) for stack in profile.stacks)


@one_loop
@pytest.mark.parametrize("chunksize", [None, 50])
async def test_chunks_go_under_the_name_of_their_function(make_pool, chunksize):
    pool = make_pool()
    profile = await profile_of(
        pool, lambda: pool.map(profiled.in_python, [0.002] * 200, chunksize=chunksize)
    )
    names = {stack[0] for stack in profile.stacks if stack[-1].startswith("in_python (")}
    assert names == {"support.profiled_tasks.in_python"}
    assert time_in(profile, "in_python") > 0.1


@one_loop
async def test_a_crash_keeps_what_was_sampled_and_the_replacement_is_sampled_too(make_pool):
    pool = make_pool()

    async def crash():
        with pytest.raises(WorkerCrashError):
            await pool.run(profiled.computes_then_dies, 0.5)

    profile = await profile_of(pool, crash)
    assert time_in(profile, "computes_then_dies") > 0.1
    assert time_in(profile, "asleep") > 0


@one_loop
async def test_a_cancelled_task_keeps_its_samples(make_pool, tmp_path):
    pool = make_pool(kill_timeout=0.05)

    async def cancel():
        async with calls_to(pool, tmp_path) as calls:
            await calls.hold()
            await pool.profile(0.2)

    assert time_in(await profile_of(pool, cancel), "hold") > 0.15


@one_loop
async def test_a_task_that_never_releases_the_gil_is_charged_in_full(make_pool, tmp_path):
    pool, started = make_pool(), tmp_path / "started"
    async with calls_to(pool) as calls:
        await calls.run(profiled.holds_the_gil, started, 600)
        await until(started.exists)
        profile = await pool.profile(0.2)
    [((name, reason), seconds)] = profile.stacks.items()
    assert name == "support.profiled_tasks.holds_the_gil"
    assert "holds the GIL" in reason
    assert seconds == pytest.approx(0.2)


@one_loop
async def test_two_profiles_at_once_each_get_their_own_time(make_pool, tmp_path):
    pool = make_pool()
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        long = await calls.start(lambda: pool.profile(0.6))
        assert time_in(await pool.profile(0.2), "hold") == pytest.approx(0.2, rel=0.1)
        assert time_in(await long, "hold") == pytest.approx(0.6, rel=0.1)


@one_loop
@pytest.mark.local_only
async def test_a_cancelled_profile_leaves_the_worker_as_it_was(make_pool):
    pool = make_pool()
    interval = await pool.run(sys.getswitchinterval)
    worker = psutil.Process(pool.stats().workers[0].pid)
    threads = worker.num_threads()
    async with calls_to(pool) as calls:
        await calls.start(lambda: pool.profile(600))
        await until(lambda: worker.num_threads() == threads + 1)
    await until(lambda: worker.num_threads() == threads)
    assert await pool.run(sys.getswitchinterval) == interval


@one_loop
@pytest.mark.local_only
async def test_bad_seconds_and_a_closed_pool_are_refused(make_pool):
    pool = make_pool()
    for seconds in 0, -1, float("nan"), float("inf"):
        with pytest.raises(ValueError, match="seconds must be"):
            await pool.profile(seconds)
    for seconds in None, "1", True:
        with pytest.raises(TypeError, match="seconds must be a number"):
            await pool.profile(seconds)
    assert pool.stats().state == "new"
    await pool.close()
    with pytest.raises(PoolClosedError):
        await pool.profile(1)


@pytest.mark.local_only
async def test_a_hook_can_ask_from_any_thread(make_pool, tmp_path):
    class Profiling(Hook):
        def attached(self, pool):
            self.pool = pool

    pool, hook, profiles = make_pool(), Profiling(), []
    pool.attach(hook)
    hook.pool.request_profile(600, profiles.append)
    assert profiles.pop().folded() == ""
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await anyio.to_thread.run_sync(hook.pool.request_profile, 0.1, profiles.append)
        await until(lambda: profiles)
    assert task_names(profiles[0]) == {HOLD}


def test_an_executor_blocks_and_can_be_profiled_while_a_task_holds_up_its_shutdown(tmp_path):
    gate = tasks.Gate(tmp_path)
    with Executor(1) as executor:
        assert executor.profile(0.01).folded() == ""
        executor.submit(tasks.hold, gate)
        while not gate.is_reached():
            executor.profile(0.01)
        executor.shutdown(wait=False)
        assert task_names(executor.profile(0.1)) == {HOLD}
        opening = threading.Timer(0.05, gate.open)
        opening.start()
        assert executor.profile(600).seconds < 600
        opening.join()


ODD = Profile({("a;b\n\x1b", "f (x.py:1)"): 0.25, ("c",): 0.5, ("too short",): 0.0001}, 1.0)


def test_folded_stacks_have_one_line_each_whatever_the_names(tmp_path):
    assert ODD.folded() == "a,b\\n\\x1b;f (x.py:1) 250\nc 500\n"
    for name in "p.txt", "p.folded":
        ODD.save(tmp_path / name)
        assert (tmp_path / name).read_text() == ODD.folded()


def test_json_is_a_sampled_speedscope_profile(tmp_path):
    ODD.save(str(tmp_path / "p.speedscope.json"))
    saved = json.loads((tmp_path / "p.speedscope.json").read_text())
    names, [profile] = [frame["name"] for frame in saved["shared"]["frames"]], saved["profiles"]
    assert (profile["type"], profile["unit"]) == ("sampled", "milliseconds")
    assert [names[sample[-1]] for sample in profile["samples"]] == ["f (x.py:1)", "c"]
    assert (profile["weights"], profile["endValue"]) == ([250, 500], 750)


@pytest.mark.parametrize("name", ["p.svg", "p"])
def test_another_suffix_is_refused_and_nothing_is_written(tmp_path, name):
    with pytest.raises(ValueError, match=r"End the name with \.html"):
        ODD.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
