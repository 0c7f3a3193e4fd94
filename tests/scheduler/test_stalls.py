"""Pauses of the pool, workers that do not respond, and streams that hold every lane."""

import pytest

from glasspool._scheduling.states import Phase, State
from support.simulation import Simulation


def finish(sim, task):
    sim.responsive(0.4)
    sim.complete(slot := task.slot, list(sim.workers[slot].running).index(task))
    sim.deliver(slot)
    return task.outcome


def lent(sim):
    return len(sim.slots) - sim.rules.size


# Pauses


def test_a_pause_does_not_count_against_a_workers_start():
    sim = Simulation()
    sim.advance(30)
    sim.pause(1000)
    sim.advance(29)
    assert not sim.workers[sim.slots[0]].dump_due
    sim.advance(2)
    assert sim.workers[sim.slots[0]].dump_due


def test_a_pause_does_not_count_against_a_task_that_holds_the_gil():
    sim = Simulation(timeout=5).start_all()
    sim.claim((task := sim.submit()).slot)
    sim.advance(2)
    sim.pause(1000)
    sim.advance(2.9)
    assert task.phase is Phase.RUNNING
    sim.advance(1)
    assert task.outcome == "timeout"


def test_a_task_that_ran_past_its_limit_during_a_pause_of_the_pool_times_out_at_once():
    sim = Simulation(timeout=5).start_all()
    sim.claim(slot := (task := sim.submit()).slot)
    sim.pause(6)
    for _ in range(2):
        sim.answer(slot)
        sim.deliver(slot)
        sim.advance(0.01)
    assert task.outcome == "timeout"


def test_a_timeout_fires_on_a_loop_that_is_always_late():
    sim = Simulation(timeout=1).start_all()
    sim.claim((task := sim.submit()).slot)
    for _ in range(12):
        sim.pause(1)
    assert task.outcome == "timeout"


def test_a_pause_does_not_put_off_a_deadline_that_was_set_after_it():
    sim = Simulation(timeout=1).start_all()
    sim.now += 1000
    sim.claim((task := sim.submit()).slot)
    sim.advance(2)
    assert task.outcome == "timeout"


# Workers that do not respond


def test_time_before_a_task_is_claimed_does_not_count_though_the_worker_cannot_answer():
    sim = Simulation(timeout=1).start_all()
    task = sim.submit()
    sim.advance(0.39)
    sim.claim(task.slot)
    sim.advance(0.99)
    assert task.phase is Phase.RUNNING


def test_a_task_that_its_worker_has_not_claimed_does_not_time_out():
    sim = Simulation(timeout=0.5).start_all()
    task = sim.submit()
    sim.advance(5)
    sim.responsive(0.2)
    sim.claim(slot := task.slot)
    sim.complete(slot)
    sim.deliver(slot)
    assert (task.outcome, sim.spawned) == ("ok", 1)


def test_an_unclaimed_task_goes_to_another_worker_and_the_first_is_killed_only_at_the_limit():
    sim = Simulation(size=2).start_all()
    (worker := sim.workers[(task := sim.submit()).slot]).stopped = True
    sim.responsive(1)
    assert finish(sim, task) == "ok"
    sim.responsive(58)
    assert not worker.killed
    sim.responsive(3)
    assert [crash.tasks for crash in sim.of("worker:crash")] == [()]


def test_a_task_starts_on_a_worker_that_is_always_slow_to_claim():
    sim = Simulation().start_all()
    task = sim.submit()
    for _ in range(20):
        sim.advance(2)
        sim.claim(sim.slots[0])
    assert sim.runs[task] == 1


def test_a_task_does_not_wait_for_ever_on_workers_that_never_take_it_up():
    sim = Simulation(backoff=lambda _: 0, start_timeout=5).start_all()
    task = sim.submit()
    for _ in range(4):
        assert task.outcome is None
        while not sim.workers[sim.slots[0]].killed:
            sim.advance(1)
        sim.die(sim.slots[0])
        sim.start_all()
    assert "keep dying before they start" in str(task.value)
    assert "took up no task" in str(task.value)


def test_a_task_that_stays_unclaimed_is_refused_when_its_wait_is_over():
    sim = Simulation(max_queue_wait=1).start_all()
    task = sim.submit()
    for outcome in (None, "rejected"):
        sim.advance(0.6)
        assert task.outcome == outcome
    sim.claim(sim.slots[0])
    assert not sim.runs[task]


def test_with_no_start_timeout_a_worker_may_take_any_time_to_claim_a_task():
    sim = Simulation(start_timeout=float("inf")).start_all()
    slot = sim.submit().slot
    sim.advance(200)
    assert not sim.workers[slot].killed


def test_a_worker_whose_task_holds_the_gil_is_neither_killed_nor_added_to():
    sim = Simulation(concurrency=2).start_all()
    sim.claim(slot := sim.submit().slot)
    waiting = sim.submit()
    sim.advance(200)
    assert (waiting.phase, sim.workers[slot].killed, sim.spawned) == (Phase.QUEUED, False, 1)


@pytest.mark.parametrize(("seconds", "killed"), [(59, False), (61, True)])
def test_output_that_stands_half_way_has_the_same_limit(seconds, killed):
    sim = Simulation().start_all()
    sim.claim(slot := sim.submit().slot)
    sim.workers[slot].stalled = True
    sim.advance(seconds)
    sim.workers[slot].stalled = False
    sim.advance(100)
    assert sim.workers[slot].killed == killed


# Streams


def test_a_stream_that_is_being_read_is_waited_for():
    sim = Simulation().start_all()
    stream, _ = sim.stream(), sim.submit()
    for _ in range(50):
        sim.responsive(0.6)
        sim.scheduler.stream_was_read(stream)
    assert sim.spawned == 1


def test_a_temporary_worker_takes_the_readers_tasks_before_other_streams():
    sim = Simulation().start_all()
    streams = [sim.stream() for _ in range(20)]
    for _ in range(10):
        task = sim.submit()
        sim.responsive(1.6 if sim.spawned == 1 else 0)
        assert finish(sim, task) == "ok"
    assert sum(sim.runs[stream] for stream in streams) <= 2


def test_a_call_that_passes_a_stream_does_not_block_a_batch_that_holds_its_place():
    sim = Simulation().start_all()
    sim.stream()
    first = sim.submit()
    sim.responsive(1.6)
    assert finish(sim, first) == "ok"
    sim.stream()
    sim.scheduler.hold_place(3.5, True, sim.now)
    later = sim.submit()
    of_the_batch = sim.submit(in_batch=True, place=3.5)
    assert later.slot is None
    assert of_the_batch.slot is not None


def test_many_unread_streams_start_few_temporary_workers():
    sim = Simulation().start_all()
    for _ in range(100):
        sim.stream()
    for _ in range(60):
        task = sim.submit()
        sim.responsive(2)
        assert finish(sim, task) == "ok"
        sim.responsive(1)
    assert 2 <= lent(sim) <= 8


def test_a_temporary_worker_ends_when_the_pools_own_is_free():
    sim = Simulation().start_all()
    stream, task = sim.stream(), sim.submit()
    sim.responsive(2)
    assert (finish(sim, task), lent(sim)) == ("ok", 1)
    finish(sim, stream)
    sim.responsive(1)
    assert (lent(sim), sim.scheduler.needs_checks) == (0, False)


def test_if_no_temporary_worker_can_start_a_call_fails_only_at_the_limit():
    sim = Simulation(max_restarts=0).start_all()
    sim.stream()
    task = sim.submit()
    sim.responsive(0.2)
    sim.advance(2)
    sim.die(sim.slots[1])
    sim.advance(50)
    assert (sim.slots[1].state, task.outcome) == (State.DEAD, None)
    sim.advance(10)
    assert "cannot start" in str(task.value)


# Admission


def test_admission_costs_the_same_however_many_priorities_are_waiting():
    class Priority(int):
        comparisons = 0

        def __lt__(self, other):
            Priority.comparisons += 1
            return int(self) < other

        def __ge__(self, other):
            return not self < other

    sim = Simulation(max_queue=float("inf"), max_queue_wait=600).start_all()
    for number in range(1000):
        sim.submit(priority=Priority(-number))
    assert 0 < Priority.comparisons < 50 * 1000
