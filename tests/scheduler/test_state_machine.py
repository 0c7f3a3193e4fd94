"""Any interleaving of callers, workers and time keeps the scheduler's rules."""

from collections import Counter
from itertools import product

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from glasspool import QueueFullError, TaskAbortedError
from glasspool._scheduling.records import Slot, Task
from glasspool._scheduling.states import SLOT_CHANGES, TASK_CHANGES, Phase, State
from glasspool._values.timing import NEVER
from support.simulation import Grouping, Simulation

WAITING = Phase.QUEUED, Phase.AHEAD
any_index = st.integers(0, 20)
has_workers = precondition(lambda self: self.sim.workers)
is_open = precondition(lambda self: not self.sim.closing)


class Machine(RuleBasedStateMachine):
    sim = None

    @initialize(
        size=st.integers(1, 3),
        spare=st.sampled_from([0, 0, 1, 3]),
        concurrency=st.sampled_from([1, 1, 1, 2]),
        warm=st.sampled_from([True, True, False]),
        rules=st.fixed_dictionaries(
            {
                "timeout": st.sampled_from([NEVER, 0.05]),
                "kill_timeout": st.sampled_from([0, 0.5]),
                "kill_on_cancel": st.booleans(),
                "max_queue": st.sampled_from([NEVER, NEVER, 6, 1, 0]),
                "max_queue_wait": st.sampled_from([NEVER, 0.004, 0.3]),
                "fair_by": st.sampled_from([None, "tenant"]),
                "max_restarts": st.integers(0, 2),
                "max_tasks_per_worker": st.sampled_from([NEVER, NEVER, 1, 4]),
                "idle_timeout": st.just(0.2),
                "start_timeout": st.just(12),
            }
        ),
    )
    def start(self, size, spare, concurrency, warm, rules):
        min_size = max(size - spare, 0)
        self.sim = Simulation(size=size, min_size=min_size, concurrency=concurrency, **rules)
        self.sim.scheduler.estimates["short"] = 0.0001
        self.groupings = [Grouping(3), Grouping(4, max_wait=0.002)]
        self.places = []  # Those that batches hold.
        self.restarts = []
        if warm:
            self.sim.start_all()

    def slot(self, index):
        return list(self.sim.workers)[index % len(self.sim.workers)]

    @is_open
    @rule(
        name=st.sampled_from(["short"] * 6 + ["other", "unpicklable"]),
        priority=st.sampled_from([0, 0, 0, 1, -1]),
        in_batch=st.sampled_from([False, False, False, True]),
        count=st.integers(1, 5),
        then_balance=st.booleans(),
    )
    def submit(self, name, priority, in_batch, count, then_balance):
        sim, scheduler = self.sim, self.sim.scheduler
        for _ in range(count):
            had_free, before = bool(scheduler.fleet.free), scheduler.backlog()
            task = sim.submit(name, priority=priority, in_batch=in_batch)
            if task.outcome == "rejected":
                assert not had_free and not in_batch
            elif task.phase is Phase.QUEUED and not (in_batch or had_free):
                # Tasks that were put back can overfill the queue. A fair one still swaps tasks.
                swapped = sim.rules.fair_by and scheduler.backlog() <= before
                assert scheduler.backlog() <= sim.rules.max_queue or swapped
            ahead = [t for t in sim.tasks if t.phase is Phase.AHEAD and t.priority < priority]
            if task.outcome is None:
                assert all(t not in self.unclaimed() for t in ahead)
        if then_balance:
            self.balance()

    @is_open
    @rule(count=st.integers(2, 8), late=st.sampled_from([0, 0, 0.005]), index=any_index)
    def hand_ahead_and_go_on(self, count, late, index):
        """The steps of a busy pool in their usual order, which chance alone seldom finds."""
        sim = self.sim.start_all()
        self.submit("short", 0, False, count, then_balance=True)
        for slot in sim.workers:
            sim.claim(slot)
        if sim.workers:
            sim.now += late
            for _ in range(count):
                self.run_one(index, 0)
                sim.deliver(self.slot(index))
            self.balance()

    @is_open
    @rule(
        which=st.integers(0, 1),
        names=st.lists(st.sampled_from(["short"] * 5 + ["unpicklable"]), min_size=1, max_size=6),
        priority=st.sampled_from([0, 0, 1]),
    )
    def submit_items(self, which, names, priority):
        for name in names:
            self.sim.submit(name, priority=priority, grouping=self.groupings[which])

    def running_items(self):
        return [task for task in self.sim.tasks if task.phase is Phase.GROUPED]

    @precondition(running_items)
    @rule(index=any_index)
    def abort_inside_a_group(self, index):
        sim, items = self.sim, self.running_items()
        item = items[index % len(items)]
        (group,) = [g for slot in sim.slots for g in slot.tasks.values() if item in g.members]
        others, phase = [other for other in group.members if other in items], group.phase
        others.remove(item)
        sim.scheduler.abort(item, sim.now)
        sim.settle()
        assert item.outcome == "cancelled" and type(item.value) is TaskAbortedError
        if others:
            assert all(other.phase is Phase.GROUPED for other in others)
            assert group.phase is phase
        else:
            assert group.outcome == "cancelled" and group not in self.unclaimed()

    @invariant()
    def each_running_item_is_in_one_group_that_is_not_too_large(self):
        groups = [t for slot in self.sim.slots for t in slot.tasks.values() if t.members]
        for group in groups:
            (grouping,) = {item.grouping for item in group.members}
            assert len(group.members) <= grouping.max_size and group.phase is not Phase.AHEAD
        members = [item for group in groups for item in group.members if item.outcome is None]
        assert sorted(members) == self.running_items()

    @rule(tenant=st.sampled_from("abc"))
    def change_tenant(self, tenant):
        self.sim.labels = {"tenant": tenant}

    @is_open
    @rule(count=st.integers(3, 9), which=st.sampled_from([None, None, 0]))
    def flood_and_then_submit_quietly(self, count, which):
        """The quiet tenant is not refused for depth, and no tenant is handed ahead twice first."""
        sim, grouping = self.sim, None if which is None else self.groupings[which]
        for _ in range(count):
            sim.submit("short", grouping=grouping)
        self.balance()
        limited = [t for t in sim.tasks if t.phase in WAITING and not t.in_batch]
        most = max(Counter(t.labels.get("tenant") for t in limited).values(), default=0)
        quiet = sim.submit("short", grouping=grouping, labels={"tenant": f"q{len(sim.tasks)}"})
        if sim.rules.fair_by and most > 1:
            assert not isinstance(quiet.value, QueueFullError)
            if quiet.outcome is None:
                ahead = [t.labels.get("tenant") for t in self.unclaimed() if t.phase is Phase.AHEAD]
                assert len(ahead) == len(set(ahead))

    @is_open
    @rule(count=st.integers(0, 2))
    def start_a_batch_that_keeps_its_place(self, count):
        place = len(self.sim.tasks) + 0.5  # Between the ids of earlier and later tasks.
        if place not in self.places:
            self.places.append(place)
            self.sim.scheduler.hold_place(place, True, self.sim.now)
            self.go_on_with_a_batch(-1, count, is_last=False)

    @precondition(lambda self: self.places)
    @rule(index=any_index, count=st.integers(0, 3), is_last=st.booleans())
    def go_on_with_a_batch(self, index, count, is_last):
        sim, place = self.sim, self.places[index % len(self.places)]
        for _ in range(0 if sim.closing else count):
            sim.submit("short", in_batch=True, place=place)
        if is_last:
            self.places.remove(place)
            sim.scheduler.hold_place(place, False, sim.now)
            sim.settle()

    def is_behind_a_batch(self, task):
        if not self.places or self.sim.rules.fair_by or task in self.sim.meant_for:
            return False
        is_later = (task.place or task.id) > min(self.places)
        return task.priority < 0 or (task.priority == 0 and is_later)

    @invariant()
    def no_later_task_passes_a_batch_that_holds_its_place(self):
        """An urgent item takes others of its function along, so items are left out."""
        for task in self.sim.tasks:
            if task.priority == 0 and not task.grouping and self.is_behind_a_batch(task):
                assert task.slot is None and task.started is None

    def unclaimed(self):
        return {task for worker in self.sim.workers.values() for task, _ in worker.tickets}

    @rule()
    def balance(self):
        sim = self.sim
        sim.balance()
        if sim.scheduler.fleet.free:
            assert not [t for t in self.unclaimed() if t.phase is Phase.AHEAD]

    @precondition(lambda self: self.sim.scheduler.unfinished)
    @rule(index=any_index)
    def cancel(self, index):
        waiting = list(self.sim.scheduler.unfinished.values())
        task = waiting[index % len(waiting)]
        self.sim.abandon(task)
        assert task.outcome == "cancelled"
        assert task not in self.unclaimed()

    @precondition(lambda self: self.sim.tasks)
    @rule(index=any_index, may_have_ended=st.booleans())
    def abort(self, index, may_have_ended):
        sim = self.sim
        tasks = [t for t in sim.tasks if may_have_ended or t.outcome is None] or sim.tasks
        task = tasks[index % len(tasks)]
        before = task.outcome, task.value
        sim.scheduler.abort(task, sim.now)
        sim.settle()
        if before[0] is None:
            assert (task.outcome, type(task.value)) == ("cancelled", TaskAbortedError)
            assert task.value.task_id == task.id
            assert task not in self.unclaimed()
            assert all(task in w.cancelled for w in sim.workers.values() if task in w.running)
        else:
            assert (task.outcome, task.value) == before

    @has_workers
    @rule(index=any_index, steps=st.lists(st.integers(0, 4), min_size=1, max_size=6))
    def work(self, index, steps):
        sim, slot = self.sim, self.slot(index)
        sim.become_ready(slot)
        for step in steps:
            (sim.claim, sim.claim, sim.complete, sim.answer, sim.deliver)[step](slot)

    @has_workers
    @rule(index=any_index, which=any_index)
    def run_one(self, index, which):
        sim, slot = self.sim, self.slot(index)
        sim.claim(slot)
        sim.complete(slot, which)
        sim.claim(slot)

    @has_workers
    @rule(index=any_index)
    def die(self, index):
        self.sim.die(self.slot(index))

    @has_workers
    @rule(index=any_index, seconds=st.sampled_from([0, 0.5]))
    def die_again_and_again(self, index, seconds):
        sim, slot = self.sim, self.slot(index)
        for _ in range(3):
            if slot in sim.workers:
                sim.die(slot)
        sim.advance(seconds)

    @rule(seconds=st.sampled_from([0.001, 0.003, 0.01, 0.06, 0.11, 0.5, 1.5, 11, 13]))
    def wait(self, seconds):
        sim = self.sim
        sim.advance(seconds)
        for task in sim.scheduler.unfinished.values():
            if task.phase is Phase.QUEUED:
                assert sim.scheduler.queue.expiry(task) > sim.now - 1e-9

    @is_open
    @rule()
    def answer_about_a_task_that_seems_overdue(self):
        sim = self.sim.start_all()
        sim.submit("other")
        sim.advance(0.06)
        for slot in list(sim.workers):
            sim.answer(slot)
            sim.deliver(slot)

    @rule(seconds=st.sampled_from([0.5, 100]))
    def pause(self, seconds):
        """A pause that follows a check which was on time costs nothing."""
        sim = self.sim
        sim.advance(2 * sim.timing.check_interval)
        sim.advance(0)  # With kill_timeout=0, a kill may be due already.
        before = sim.totals.outcomes["timeout"], {w for w in sim.workers.values() if w.killed}
        if not any(worker.mail for worker in sim.workers.values()):
            sim.pause(seconds)
            assert sim.totals.outcomes["timeout"] == before[0]
            assert all(
                w in before[1] or s.unresponsive_since for s, w in sim.workers.items() if w.killed
            )

    @is_open
    @rule(nested=st.booleans(), count=st.integers(1, 3), seconds=st.sampled_from([0.4, 3]))
    def leave_streams_unread(self, nested, count, seconds):
        for _ in range(count):
            self.sim.stream(nested)
        self.sim.responsive(seconds)

    @is_open
    @rule(name=st.sampled_from(["short", "short", "short", "unpicklable"]))
    def broadcast(self, name):
        indexes = [slot.index for slot in self.sim.broadcast(name)]
        assert len(indexes) == len(set(indexes))

    @is_open
    @rule(size=st.integers(1, 4), spare=st.sampled_from([0, 0, 1, 4]))
    def resize(self, size, spare):
        self.sim.scheduler.resize(size, max(size - spare, 0), self.sim.now)
        self.sim.settle()

    @is_open
    @rule(steps=st.integers(0, 3), then=st.sampled_from([None, None, "cancel", "fail"]))
    def restart(self, steps, then):
        """Begin one unless one is under way, take it some steps on, and perhaps end it."""
        sim, restarts = self.sim, self.sim.scheduler.restarts
        if restarts.current is None:
            self.restarts.append(restarts.begin(len(self.restarts) + 1, sim.now))
        for _ in range(steps):
            self.behave()
        if then == "cancel":
            restarts.cancel(self.restarts[-1], sim.now)
        elif then == "fail":
            for slot in [slot for slot in sim.workers if slot.predecessor]:
                sim.die(slot)
        sim.settle()

    def behave(self):
        """Each worker takes the steps that a sound one would."""
        sim = self.sim
        for slot, worker in list(sim.workers.items()):
            if worker.killed or worker.stopping:
                sim.die(slot)
                continue
            for step in (sim.become_ready, sim.claim, sim.complete, sim.deliver):
                step(slot)

    @precondition(lambda self: len(self.sim.tasks) > 12)
    @rule(destroy=st.booleans())
    def close(self, destroy):
        self.sim.closing = True
        if destroy:
            self.sim.scheduler.destroy(self.sim.now)
        self.sim.settle()

    @invariant()
    def each_task_ends_once_and_runs_at_most_once(self):
        sim = self.sim
        assert len(sim.ended) == len(set(sim.ended))
        assert {*sim.ended, *sim.scheduler.unfinished.values()} == set(sim.tasks)
        assert max(sim.runs.values(), default=0) <= 1
        for task in sim.ended:
            if task.outcome == "ok":
                assert task.value == task.id and sim.runs[task]
                assert task.in_batch or task.wait <= sim.rules.max_queue_wait + 1e-9
            elif task.outcome == "rejected":
                assert not sim.runs[task]

    @invariant()
    def no_lane_is_free_beside_a_task_in_line(self):
        sim = self.sim
        open_slots = {
            slot
            for slot in sim.slots
            if slot.state is State.READY
            and slot.tasks_left
            and len(slot.tasks) < sim.rules.concurrency
            if slot.unresponsive_since is None and not slot.retiring
            if all(task.phase is not Phase.STOPPING for task in slot.tasks.values())
        }
        assert set(sim.scheduler.fleet.free) == open_slots
        lent = sim.scheduler.fleet.temporary
        for task in sim.tasks:
            if task.phase is not Phase.QUEUED or self.is_behind_a_batch(task):
                continue
            if worker := sim.meant_for.get(task):
                assert not worker.dead and all(sim.workers[s] is not worker for s in open_slots)
            elif task.grouping and task.grouping.max_wait and open_slots:
                assert sim.outbox.wake_at <= task.submitted + task.grouping.max_wait
            else:
                assert all(task.may_hold_a_lane and lent.get(s) is False for s in open_slots)

    @invariant()
    def counts_agree_with_events(self):
        sim, scheduler = self.sim, self.sim.scheduler
        waiting = [
            t for t in scheduler.unfinished.values() if t.phase in (Phase.QUEUED, Phase.AHEAD)
        ]
        assert scheduler.queue.count == len(waiting)
        assert scheduler.queue.limited == sum(not task.in_batch for task in waiting)
        assert Counter(task.outcome for task in sim.ended) == +Counter(sim.totals.outcomes)
        assert len(sim.of("worker:rejected")) == sim.totals.outcomes["rejected"]
        assert len(sim.of("worker:respawned")) == sim.totals.restarts
        started = [event.task_id for event in sim.of("task:started")]
        assert len(started) == len(set(started))
        assert {task.id for task in sim.ended if task.outcome == "ok"} <= set(started)
        gone = [event.pid for event in sim.of("worker:crash") + sim.of("worker:exit")]
        living = [worker.pid for worker in sim.workers.values()]
        assert sorted(gone + living) == list(range(1, sim.spawned + 1))
        assert +scheduler.fleet.counts == Counter(slot.state for slot in sim.slots)

    @invariant()
    def no_worker_passes_its_task_limit_and_no_deadline_is_missed(self):
        sim = self.sim
        for slot in sim.slots:
            assert slot.tasks_left >= 0
            if slot.state is State.READY and sim.rules.max_tasks_per_worker < NEVER:
                spent = sim.workers[slot].delivered + len(slot.tasks)
                assert slot.tasks_left == sim.rules.max_tasks_per_worker - spent
            for deadline in (slot.deadline, *(task.deadline for task in slot.tasks.values())):
                assert sim.outbox.wake_at <= deadline

    @invariant()
    def the_pool_has_its_size_and_at_most_one_successor(self):
        fleet = self.sim.scheduler.fleet
        assert [slot.index for slot in fleet.own] == list(range(len(fleet.own)))
        assert set(self.sim.workers) <= set(fleet.slots) >= set(fleet.own)
        assert sum(slot.predecessor is not None for slot in fleet.slots) <= 1
        for slot in set(fleet.slots) - set(fleet.own):
            assert slot.state is not State.EMPTY
            assert slot.dismissed or slot.predecessor in fleet.own or slot in fleet.temporary
        if not fleet.closed:
            assert sum(slot.is_in_use for slot in fleet.own) >= fleet.min_size - sum(
                slot.ending == "idle" for slot in fleet.own
            )

    @invariant()
    def between_restarts_all_that_take_tasks_have_the_last_settings_that_worked(self):
        sim, fleet = self.sim, self.sim.scheduler.fleet
        if sim.scheduler.restarts.current is None and not fleet.closed:
            worked = max((each.generation for each in self.restarts if each.succeeded), default=0)
            serving = [sim.workers[slot] for slot in sim.scheduler.pinned.live_workers()]
            assert {each.generation for each in (fleet, *fleet.own, *serving)} == {worked}

    def teardown(self):
        """With workers that behave from now on, everything ends."""
        if (sim := self.sim) is None:
            return
        while self.places:
            self.go_on_with_a_batch(0, 0, is_last=True)
        for _ in range(400 + 4 * len(sim.tasks)):
            if sim.scheduler.restarts.current is None or sim.scheduler.fleet.closed:
                break
            self.behave()
            sim.advance(0.05)
        else:
            raise AssertionError("a restart never ended")
        self.between_restarts_all_that_take_tasks_have_the_last_settings_that_worked()
        sim.closing = True
        sim.settle()
        for _ in range(400 + 4 * len(sim.tasks)):
            if sim.scheduler.fleet.gone:
                break
            self.behave()
            sim.advance(0.05)
        assert sim.scheduler.fleet.gone and not sim.workers
        assert not sim.scheduler.unfinished and not sim.scheduler.queue.peek()
        self.each_task_ends_once_and_runs_at_most_once()
        self.counts_agree_with_events()


SETTINGS = settings(
    max_examples=400,
    stateful_step_count=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def pairs(kind, table):
    rows = [product(sources.split(), targets.split()) for sources, targets, _ in table]
    return [{(kind[old], kind[new]) for old, new in row} for row in rows]


def test_any_interleaving_keeps_the_rules_and_makes_only_the_listed_changes(monkeypatch):
    rows = pairs(Phase, TASK_CHANGES) + pairs(State, SLOT_CHANGES)
    allowed, seen = set().union(*rows), set()

    def checked_setattr(self, name, new):
        if name in ("phase", "state") and (old := getattr(self, name, new)) is not new:
            assert (old, new) in allowed
            seen.add((old, new))
        object.__setattr__(self, name, new)

    monkeypatch.setattr(Task, "__setattr__", checked_setattr)
    monkeypatch.setattr(Slot, "__setattr__", checked_setattr)
    run_state_machine_as_test(Machine, settings=SETTINGS)
    assert [row for row in rows if row.isdisjoint(seen)] == []
