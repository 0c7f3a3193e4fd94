"""What the page is told: about real pools, and about long runs of events on a made-up clock."""

import itertools
import pickle

import anyio
import pytest
from live.script import Script

from glasspool import QueueFullError, TaskTimeoutError, WorkerCrashError, events, labels
from glasspool.telemetry._live import profiles
from glasspool.telemetry._live.data import page_data
from glasspool.telemetry._live.history import SPAN, History
from support import tasks
from support.calls import calls_to
from support.recorder import Recorder


def history_of(pool, *clock):
    pool.attach(history := History(*clock))
    return history


@pytest.mark.anyio
async def test_a_timeout_shows_as_a_bar_a_kill_a_respawn_and_an_incident(make_pool, tmp_path):
    pool = make_pool()
    history, recorder = history_of(pool), Recorder(pool)
    await pool.run(tasks.echo)
    since = history.report(0)["now"]
    with labels(job=7), pytest.raises(TaskTimeoutError):
        await pool.run(tasks.hold, tasks.Gate(tmp_path), timeout=0.1)
    await recorder.wait("worker:respawned")

    report = history.report(since)
    [lane], [incident] = report["lanes"], report["incidents"]
    assert [bar[3:5] for bar in lane["bars"]] == [("support.tasks.hold", "timeout")]
    assert [mark["kind"] for mark in lane["marks"]] == ["kill", "ready"]
    assert incident["title"] == "support.tasks.hold ran past 0.1 s"
    assert incident["labels"] == [lane["bars"][0][-1]] == ["job='7'"]
    assert incident["stack"] == recorder.of("worker:timeout")[0].stack


@pytest.mark.anyio
@pytest.mark.parametrize("concurrency", [1, 3])
async def test_running_waiting_and_refused_tasks_show(make_pool, tmp_path, concurrency):
    pool = make_pool(concurrency=concurrency, max_queue=2)
    history, recorder, gate = history_of(pool), Recorder(pool), tasks.Gate(tmp_path)
    await pool.ready()
    async with anyio.create_task_group() as group:
        for _ in range(concurrency + 2):
            group.start_soon(pool.run, tasks.hold, gate)
        await recorder.wait("task:queued", concurrency + 2)
        with pytest.raises(QueueFullError):
            await pool.run(tasks.echo)
        during = history.report(0)
        gate.open()
    after = history.report(0)

    running = [task["task"] for task in during["lanes"][0]["running"]]
    assert running == ["support.tasks.hold"] * concurrency
    assert (during["seconds"][-1]["depth"], during["capacity"]) == (2, 2)
    assert [incident["title"] for incident in during["incidents"]] == ["Refused for queue-depth"]
    assert (after["lanes"][0]["running"], after["seconds"][-1]["depth"]) == ([], 0)
    assert max(second["peak"] for second in after["seconds"]) == 2


@pytest.mark.anyio
async def test_a_pool_whose_workers_cannot_start_is_down(make_pool):
    pool = make_pool(initializer=tasks.fail, initargs=[LookupError, "no model"], max_restarts=0)
    history = history_of(pool)
    with pytest.raises(WorkerCrashError):
        await pool.ready()
    report = history.report(0)
    crash, dead = report["incidents"]
    assert (history.summary()["health"], report["lanes"][0]["state"]) == ("down", "dead")
    assert "no model" in crash["stack"]
    assert dead["kind"] == "dead"


def test_tiny_tasks_share_bars_and_are_all_counted():
    script = Script()
    for _ in range(50_000):
        script.run(20e-6)
    script.run(1.0, "long")
    report = script.report()
    *merged, last = report["lanes"][0]["bars"]
    assert len(merged) <= 21
    assert sum(bar[5] for bar in merged) == 50_000
    assert last[3:6] == ("long", "ok", 1)
    assert sum(second.get("ok", 0) for second in report["seconds"]) == 50_001


@pytest.mark.parametrize("size", [4, 400])
def test_the_items_of_a_batch_share_one_bar_of_its_whole_length(size):
    script = Script()
    for _ in range(2):
        script.now += 2
        for _ in range(size):
            fields = {"task": "work", "outcome": "ok", "wait": 0, "worker": 0, "known": True}
            script.publish(events.TaskFinished, **fields, duration=2 / size, cpu=0, batch_size=size)
    bars = script.report()["lanes"][0]["bars"]
    assert [(bar[2] - bar[1], bar[5]) for bar in bars] == [(2000, size)] * 2


def test_a_worker_beyond_the_pools_size_gets_a_lane():
    script = Script(size=1)
    script.run(1.0, worker=2)
    assert [len(lane["bars"]) for lane in script.report()["lanes"]] == [0, 0, 1]


def test_a_failure_among_tiny_tasks_stays_visible():
    script = Script()
    for error in (None, events.ErrorInfo("ValueError", "bad"), None):
        script.run(1e-4, error=error)
    assert [bar[4:7] for bar in script.report()["lanes"][0]["bars"]] == [("error", 3, 1)]


def test_a_busy_lane_reaches_back_the_whole_span():
    script = Script()
    for duration in itertools.islice(itertools.cycle([0.001, 0.051]), 12_000):
        script.run(duration)
    first = script.report()["lanes"][0]["bars"][0]
    assert first[1] / 1000 == pytest.approx(script.now - SPAN, abs=0.1)


def test_memory_stops_growing_whatever_the_names_and_errors():
    script, numbers = Script(size=16), itertools.count()

    def size_after_ten_minutes():
        for n in itertools.islice(numbers, 3000):
            error = events.ErrorInfo(f"Error{n}", "m" * 5000, "s" * 20_000)
            script.run(0.2, f"task{n}", error=error)
            script.crash("s" * 20_000)
        apart = ("_pool", "_clock", "_lock", "stacks", "profiles")
        return len(pickle.dumps({k: v for k, v in vars(script.history).items() if k not in apart}))

    first, second = size_after_ten_minutes(), size_after_ten_minutes()
    assert second < first * 1.01 < 1_000_000


def test_names_that_callers_made_up_share_one_row():
    script = Script()
    for n in range(5):
        script.run(0.01, f"typo{n}", known=False)
    assert [(task["name"], task["count"]) for task in script.report()["tasks"]] == [("other", 5)]


def test_repeated_errors_are_one_incident_and_no_flood_hides_a_crash():
    script = Script()
    script.crash("the stack")
    for n in range(500):
        script.run(0.001, error=events.ErrorInfo(f"Error{n}", ""))
    for _ in range(7):
        script.run(0.001, error=events.ErrorInfo("ValueError", ""))
    incidents = {each["title"]: each["count"] for each in script.report()["incidents"]}
    assert (incidents["SIGSEGV in work"], incidents["ValueError in work"]) == (1, 7)


def causes(script):
    incidents = script.report()["incidents"]
    return sorted((each["id"], each["detail"], each["count"]) for each in incidents)


def test_an_error_that_comes_back_leaves_the_earlier_incident():
    script = Script()
    script.fail("no user 1")
    script.fail("no user 22")
    script.now += 60
    script.fail("no user 3")
    assert causes(script) == [(1, "no user 1", 2), (2, "no user 3", 1)]
    assert script.report()["incidents"][0]["latest"] == "no user 22"


def test_another_line_or_message_is_another_cause():
    script = Script()
    for message, line in ("bad", 1), ("bad", 2), ("worse", 1), ("bad", 1):
        script.fail(message, line)
    assert causes(script) == [(1, "bad", 2), (2, "bad", 1), (3, "worse", 1)]


def test_endless_messages_from_one_line_push_out_no_other_error():
    script = Script()
    script.fail("rare", line=2)
    for letters in itertools.product("abcdefghij", repeat=2):
        script.fail("".join(letters))
    assert [count for *_, count in causes(script)] == [1, 1, 1, 1, 1, 1, 95]


def test_totals_of_refusals_outlast_their_incidents():
    script = Script()
    for _ in range(50):
        script.refuse("queue-wait", after=10)
    report = script.report()
    assert (len(report["incidents"]), report["forgotten"]) == (40, 10)
    assert report["refused"] == {"queue-wait": 50}


@pytest.mark.anyio
async def test_a_long_wait_is_a_stall_only_if_no_task_ends(make_pool, tmp_path, monkeypatch):
    monkeypatch.setattr("glasspool.telemetry._live.history.LONG_WAIT", 1e-9)
    pool, clock = make_pool(), [0.0]
    history = history_of(pool, lambda: clock[0])
    recorder, gate = Recorder(pool), tasks.Gate(tmp_path)
    await pool.run(tasks.echo)
    async with anyio.create_task_group() as group:
        for _ in range(2):
            group.start_soon(pool.run, tasks.hold, gate)
        await recorder.wait("task:queued", 3)
        seen = [history.summary()["health"]]
        clock[0] += 1
        seen.append(history.summary()["health"])
        gate.open()
    assert [*seen, history.summary()["health"]] == ["behind", "stalled", "healthy"]


def test_viewers_cannot_keep_a_pool_profiling():
    script, ends = Script(), set()
    for _ in range(90):
        ends.add(page_data([script.history], {"profile": "1"})["profile"]["news"]["at"])
        script.now += 1
    assert sorted(ends) == [1000, 1030, 1060]
    assert script.report(script.now)["profile"]["news"] is None


def test_a_long_profile_loses_its_rarest_stacks_but_no_time(monkeypatch):
    monkeypatch.setattr(profiles, "MAX_TEXT", 12)
    folded = "work;rare 1\nwork;hot loop 90\nwork;hot 95\nidle;wait 2\n"
    expected = "work;hot 95\nwork;(rarer stacks) 91\nidle;(rarer stacks) 2\n"
    assert profiles._shorten(folded) == expected


def test_a_poll_that_names_another_history_gets_everything():
    script = Script()
    script.run(1.0)
    query = {"since": str(script.now + 1)}
    for history, bars in (script.history.id, 0), ("another", 1):
        report = page_data([script.history], query | {"history": history})
        assert len(report["lanes"][0]["bars"]) == bars


def test_percentiles_are_close_and_forget_the_past():
    script = Script()
    script.run(50.0)
    script.now += 71
    for n in range(1, 1001):
        script.run(n * 1e-5, wait=n * 1e-3)
    [task] = script.report()["tasks"]
    assert task["count"] == 1000
    assert task["run"] == pytest.approx([0.005, 0.0095, 0.0099], rel=0.1)
    assert task["wait"] == pytest.approx([0.5, 0.95, 0.99], rel=0.1)


def test_a_later_poll_gets_only_what_changed():
    script = Script()
    script.run(1.0, "old")
    script.crash("the stack")
    script.now += 2
    since = script.report()["now"]
    script.run(1.0, "new")
    report = script.report(since)
    assert [bar[3] for bar in report["lanes"][0]["bars"]] == ["new"]
    assert report["lanes"][0]["marks"] == []
    assert ["stack" in incident for incident in report["incidents"]] == [False]


@pytest.mark.anyio
async def test_lanes_follow_a_resize(make_pool):
    pool, now = make_pool(), [1000.0]
    history = history_of(pool, lambda: now[0])
    await pool.resize(2)
    assert [lane["state"] for lane in history.report(0)["lanes"]] == ["idle", "idle"]
    await pool.resize(1)
    report = history.report(0)
    assert (report["stats"]["size"], report["lanes"][1]["marks"][-1]["detail"]) == (1, "resize")
    now[0] += SPAN + 1
    assert len(history.report(0)["lanes"]) == 1


@pytest.mark.anyio
async def test_a_lane_shows_the_tasks_of_both_its_workers_in_a_restart(make_pool, tmp_path):
    pool = make_pool()
    history, recorder = history_of(pool), Recorder(pool)
    async with calls_to(pool, tmp_path) as calls:
        await calls.hold()
        await calls.start(pool.restart)
        new = await recorder.wait("worker:respawned")
        await calls.hold()
        report = history.report(0)
    [lane] = report["lanes"]
    assert (len(lane["running"]), lane["pid"], report["incidents"]) == (2, new.pid, [])
    assert history.summary()["health"] == "healthy"
