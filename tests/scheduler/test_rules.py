"""The scheduler's decisions, one at a time, with no process and no sleep."""

import pytest

from glasspool._scheduling.states import Phase, State
from support.simulation import Simulation


def with_tasks_ahead(count=3, **rules):
    sim = Simulation(**rules).start_all()
    sim.measure("short", 0.0001)
    tasks = [sim.submit("short") for _ in range(sim.rules.size + count)]
    sim.balance()
    for slot in sim.workers:
        sim.claim(slot)
    assert [task.phase for task in tasks[-count:]] == [Phase.AHEAD] * count
    return sim, tasks


def drain(sim, slot):
    while sim.workers[slot].running or sim.workers[slot].tickets:
        sim.claim(slot)
        sim.complete(slot)
        sim.deliver(slot)
        sim.balance()


def test_an_urgent_task_overtakes_those_handed_ahead():
    sim, tasks = with_tasks_ahead()
    urgent = sim.submit("short", priority=1)
    drain(sim, sim.slots[0])
    assert sim.run_order[1:] == [tasks[0], urgent, *tasks[1:]]


def test_tasks_behind_one_that_turns_out_slow_go_back_in_line():
    sim, tasks = with_tasks_ahead()
    sim.advance(0.01)
    sim.balance()
    assert [task.phase for task in tasks[1:]] == [Phase.QUEUED] * 3


def test_a_free_worker_takes_tasks_handed_to_another():
    sim, tasks = with_tasks_ahead(size=2)
    drain(sim, tasks[1].slot)
    assert [task.outcome for task in tasks] == [None, "ok", "ok", "ok", "ok"]


def test_a_crash_spares_tasks_handed_ahead():
    sim, tasks = with_tasks_ahead()
    sim.die(sim.slots[0])
    drain(sim.start_all(), sim.slots[0])
    assert [task.outcome for task in tasks] == ["crash", "ok", "ok", "ok"]


def test_a_task_sent_to_a_worker_that_was_already_dead_runs_on_the_next():
    sim = Simulation().start_all()
    task = sim.submit()
    sim.die(sim.slots[0])
    drain(sim.start_all(), sim.slots[0])
    assert (task.outcome, sim.runs[task]) == ("ok", 1)


def test_a_task_does_not_wait_for_ever_on_workers_that_die_as_they_become_ready():
    sim = Simulation(backoff=lambda _: 0).start_all()
    task = sim.submit()
    for _ in range(4):
        sim.die(sim.slots[0])
        sim.start_all()
    assert task.outcome == "crash"


def test_a_task_handed_ahead_does_not_start_after_its_wait_is_over_though_the_loop_is_late():
    sim, tasks = with_tasks_ahead(max_queue_wait=0.1)
    sim.now += 0.2
    sim.complete(sim.slots[0])
    sim.claim(sim.slots[0])
    sim.deliver(sim.slots[0])
    assert [task.outcome for task in tasks] == ["ok", "rejected", "rejected", "rejected"]
    assert not any(sim.runs[task] for task in tasks[1:])


def test_a_result_that_came_in_time_beats_a_late_timer():
    sim = Simulation(timeout=1).start_all()
    task = sim.submit()
    sim.claim(task.slot)
    sim.now += 0.5
    sim.complete(task.slot)
    sim.advance(5)
    assert task.outcome == "ok"


def test_a_worker_that_started_late_gets_its_full_time():
    sim = Simulation(timeout=1).start_all()
    task = sim.submit()
    slot = task.slot
    sim.now += 0.4
    sim.claim(slot)
    for seconds, outcome in ((0.61, None), (0.4, "timeout")):
        sim.advance(seconds)
        sim.answer(slot)
        sim.deliver(slot)
        assert task.outcome == outcome


def test_a_death_from_the_stack_signal_is_the_timeouts_exit():
    sim = Simulation(timeout=1).start_all()
    task = sim.submit()
    sim.claim(task.slot)
    sim.advance(1)
    sim.advance(0.11)
    sim.die(task.slot)
    assert task.outcome == "timeout"
    assert [event.reason for event in sim.of("worker:exit")] == ["timeout"]
    assert not sim.of("worker:crash")


def test_a_crash_long_after_the_stack_signal_is_the_tasks_own():
    sim = Simulation(timeout=10).start_all()
    slot = (task := sim.submit()).slot
    sim.now += 9
    sim.claim(slot)
    sim.advance(1)
    sim.advance(0.11)
    sim.workers[slot].dump_due = False
    sim.answer(slot)
    sim.deliver(slot)
    sim.advance(2)
    sim.die(slot)
    assert (task.value.cause, len(sim.of("worker:crash"))) == ("signal", 1)


def test_lanes_beside_a_task_that_is_stopping_are_waited_for_not_refused():
    sim = Simulation(concurrency=3, max_queue=0).start_all()
    slot = (stopping := sim.submit()).slot
    sim.claim(slot)
    sim.abandon(stopping)
    tasks = [sim.submit() for _ in range(3)]
    assert [task.phase for task in tasks[:2]] == [Phase.QUEUED] * 2
    drain(sim, slot)
    assert [task.outcome for task in tasks] == ["ok", "ok", "rejected"]


@pytest.mark.parametrize(
    ("running", "waiting", "refused"),
    [
        (["long", "long"], [], True),
        (["long", "brief"], [], False),
        (["brief", "brief"], ["long"], False),
        (["brief", "brief"], ["long", "long"], True),
        (["brief", "brief"], ["brief"] * 7, False),
        (["brief", "brief"], ["brief"] * 9, True),
        (["never measured"] * 2, ["never measured"] * 50, False),
    ],
)
def test_a_wait_is_refused_only_if_every_lane_will_stay_busy(running, waiting, refused):
    sim = Simulation(size=2, max_queue_wait=1).start_all()
    sim.scheduler.estimates.update(long=60, brief=0.2)
    for name in running + waiting:
        sim.submit(name, in_batch=True)
    assert (sim.submit().outcome == "rejected") == refused


def test_failed_starts_back_off_and_a_dead_slot_is_tried_every_ten_seconds():
    sim = Simulation()
    slot = sim.slots[0]
    while slot.state is not State.DEAD:
        sim.die(slot)
        sim.advance(sim.of("worker:crash")[-1].delay or 0)
    assert [event.delay for event in sim.of("worker:crash")] == [0, 0.2, 0.4, 0.8, 1.6, None]
    sim.advance(9)
    assert sim.submit().outcome == "crash"
    sim.advance(1.1)
    task = sim.submit()
    drain(sim.start_all(), slot)
    assert task.outcome == "ok"


def test_an_idle_pool_asks_for_no_timer():
    sim, _ = with_tasks_ahead(timeout=1, max_queue_wait=1)
    drain(sim, sim.slots[0])
    sim.advance(100)
    assert sim.outbox.wake_at == float("inf")


def test_a_task_behind_a_batchs_place_is_refused_on_time_though_a_lane_is_free():
    sim = Simulation(max_queue_wait=0.01).start_all()
    sim.measure("first", 0.0001)
    sim.scheduler.hold_place(1, True, sim.now)
    task = sim.submit()
    assert task.phase is Phase.QUEUED
    sim.advance(0.02)
    assert task.outcome == "rejected"
