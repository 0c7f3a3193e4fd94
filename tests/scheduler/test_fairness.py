"""With `fair_by`, no tenant can make another wait long, or be refused."""

import pytest

from glasspool import QueueFullError, QueueWaitError
from glasspool._scheduling.states import Phase
from support.simulation import Grouping, Simulation


def busy(**rules):
    """A pool whose one worker has just started a task."""
    sim = Simulation(fair_by="tenant", **rules).start_all()
    sim.scheduler.estimates["short"] = 0.00001
    sim.submit("short")
    sim.claim(sim.slots[0])
    return sim


def submit(sim, tenants, name="task", **fields):
    return [sim.submit(name, labels={"tenant": tenant}, **fields) for tenant in tenants]


def run_all(sim):
    """The tenants in the order in which their tasks ran."""
    (slot,) = sim.slots
    while slot.tasks:
        sim.balance()
        for step in sim.complete, sim.deliver, sim.claim:
            step(slot)
    return "".join(task.labels.get("tenant", "-") for task in sim.run_order[1:])


@pytest.mark.parametrize("name", ["task", "short"])
def test_tenants_take_turns_and_each_keeps_its_own_order(name):
    tasks = submit(sim := busy(), "aaaabbc", name)
    sim.submit(name)
    assert run_all(sim) == "abc-abaa"
    assert [task for task in sim.run_order if task in tasks[:4]] == tasks[:4]


def test_priority_comes_before_turns():
    submit(sim := busy(), "aab")
    submit(sim, "ccd", priority=1)
    assert run_all(sim) == "cdcaba"


def test_cancelled_tasks_cost_their_tenant_no_turns():
    *cancelled, _ = submit(sim := busy(), "a" * 100)
    submit(sim, "bbb")
    for task in cancelled:
        sim.abandon(task)
    assert run_all(sim) == "abbb"


def test_tasks_handed_ahead_are_taken_back_for_a_quiet_tenant_and_keep_their_turns():
    flood = submit(sim := busy(), "aaaabbbb", "short")
    sim.balance()
    assert {task.phase for task in flood} == {Phase.AHEAD}
    submit(sim, "q", "short")
    assert run_all(sim) == "abqababab"


def test_a_tenant_does_not_take_back_its_own_tasks():
    flood = submit(sim := busy(), "aaaa", "short")
    sim.balance()
    submit(sim, "a", "short")
    assert {task.phase for task in flood} == {Phase.AHEAD}


def test_a_batch_is_filled_in_turn():
    submit(sim := busy(), "aaaaaabq", grouping=Grouping(4))
    assert run_all(sim) == "abqa" + "aaaa"


@pytest.mark.parametrize("name", ["task", "short"])
def test_a_full_queue_refuses_the_newest_task_of_the_tenant_with_the_most(name):
    tasks = submit(sim := busy(max_queue=4), "aaab", name)
    sim.balance()
    tasks += submit(sim, "aqb", name)
    refused = [type(task.value) is QueueFullError for task in tasks]
    assert refused == [False, False, True, False, True, False, True]
    assert run_all(sim) == "abqa"


def test_a_task_that_its_worker_has_claimed_is_not_refused():
    flood = submit(sim := busy(max_queue=2), "aa", "short")
    sim.balance()
    for _ in flood:
        sim.complete(sim.slots[0])
        sim.claim(sim.slots[0])
    submit(sim, "q")
    assert run_all(sim) == "aaq" and not sim.of("worker:rejected")


def test_only_a_tenants_own_tasks_count_towards_its_expected_wait():
    sim = busy(max_queue_wait=1)
    sim.scheduler.estimates["task"] = 0.3
    *_, flooding, quiet = submit(sim, "aaaaaq")
    assert type(flooding.value) is QueueWaitError and quiet.outcome is None


def test_nothing_is_kept_of_tenants_that_have_left():
    sim = busy(max_queue=5000, max_queue_wait=100)
    submit(sim, "a")
    for task in submit(sim, map(str, range(2000))):
        sim.abandon(task)
    assert len(sim.scheduler.queue.line) < 50
    assert run_all(sim) == "a"


def test_a_task_of_a_millisecond_stays_in_line_for_the_first_free_worker():
    sim = busy()
    sim.scheduler.estimates["task"] = 0.001
    [task] = submit(sim, "a")
    sim.balance()
    assert task.phase is Phase.QUEUED
