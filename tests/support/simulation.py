"""A scheduler with scripted workers and a clock that the test moves."""

import itertools
from collections import Counter, deque

from glasspool._scheduling.fleet import Fleet
from glasspool._scheduling.records import SMALL, Group, Outbox, Task, Totals
from glasspool._scheduling.rules import Rules
from glasspool._scheduling.scheduler import Scheduler
from glasspool._values.death import Death
from glasspool._values.timing import NEVER, Timing

EVERYTHING = {"task:queued", "task:started"}
PING = Task()
_group_ids = itertools.count(1_000_000)


class Stream(Task):
    unread = False

    def is_paused(self):
        return self.unread


class ScriptedGroup(Group):
    def add(self, item):
        if item.name == "unpicklable":
            return TypeError("cannot pickle")
        self.members.append(item)
        return None

    def split(self, outcome, value):
        waiting = [item for item in self.members if item.outcome is None]
        return [(item, outcome, item.id if outcome == "ok" else value) for item in waiting]


class Grouping:
    """Stands for a `batched` function."""

    def __init__(self, max_size, max_wait=0):
        self.max_size, self.max_wait = max_size, max_wait

    def new_group(self, first):
        group = ScriptedGroup(next(_group_ids), "group", "group", first.timeout, in_batch=True)
        group.members = []
        return group


class Worker:
    """Follows the real runtime's protocol. What it says waits in `mail` until delivered."""

    def __init__(self, pid, generation):
        self.pid, self.generation = pid, generation
        self.ready = self.stopping = self.killed = self.dead = self.dump_due = False
        self.stalled = self.stopped = False
        self.tickets = deque()
        self.running = {}  # Task to its start.
        self.cancelled = set()
        self.probes = deque()
        self.mail = deque()
        self.last_end = 0.0
        self.delivered = 0

    def stop(self):
        assert not self.running
        self.stopping = True

    def kill(self):
        self.killed = True

    def send(self, task):
        assert self.ready and not self.stopping
        self.tickets.append((task, task.start_by))

    def recall(self):
        tickets = self.tickets
        return [tickets.popleft()[0].id for _ in range(len(tickets))]

    def unclaimed(self):
        return [task.id for task, _ in self.tickets]

    def ping(self):
        self.tickets.append((PING, -NEVER))

    def output_has_stalled(self):
        return self.stalled

    def is_stopped(self):
        return self.stopped

    def cancel(self, task):
        self.cancelled.add(task)

    def probe(self, task):
        self.probes.append(task)

    def dump(self):
        self.dump_due = True

    def dump_so_far(self):
        return None

    give_up = kill


class Simulation:
    def __init__(self, **rules):
        size = rules.setdefault("size", 1)
        rules.setdefault("min_size", size)
        rules.setdefault("hand_ahead", rules.get("concurrency", 1) == 1)
        self.rules = Rules(**rules)
        self.now = self._checked = 1.0
        self.timing = Timing()
        self.outbox, self.totals = Outbox(EVERYTHING), Totals()
        fleet = Fleet(self.rules, self.timing, self.outbox, self.totals, self.launch)
        self.scheduler = Scheduler(fleet, self.pack)
        self.workers = {}
        self.spawned = 0
        self.closing = False
        self.labels = {}  # Of the tasks submitted next.
        self.tasks, self.ended, self.events = [], [], []
        self.runs = Counter()
        self.run_order = []
        self.meant_for = {}  # The worker of each task of a broadcast.
        self.scheduler.fleet.start(self.now)

    @property
    def slots(self):
        return self.scheduler.fleet.slots

    # What the scheduler asks for

    def launch(self, slot):
        assert slot not in self.workers or self.workers[slot].dead
        self.spawned += 1
        self.scheduler.fleet.spawned(slot, self.spawned, None)
        self.workers[slot] = Worker(self.spawned, slot.generation)
        return self.workers[slot]

    def pack(self, task):
        return ("error", TypeError("cannot pickle")) if task.name == "unpicklable" else SMALL

    # What workers do

    def become_ready(self, slot):
        worker = self.workers[slot]
        if not worker.ready:
            worker.ready = True
            worker.mail.append(lambda: self.scheduler.ready(slot, self.now))

    def claim(self, slot):
        worker = self.workers[slot]
        while worker.tickets and len(worker.running) < self.rules.concurrency and not worker.killed:
            task, start_by = worker.tickets.popleft()
            if start_by >= worker.last_end:
                worker.running[task] = self.now
                assert self.meant_for.get(task, worker) is worker
                self.runs.update(task.members or [task])
                self.run_order += task.members or [task]

    def complete(self, slot, index=0):
        worker = self.workers[slot]
        if worker.running:
            task = list(worker.running)[index % len(worker.running)]
            duration, worker.last_end = self.now - worker.running.pop(task), self.now
            ended = self.now

            def done():
                assert slot.tasks[task.id] is task
                worker.delivered += 1
                self.scheduler.answered(slot, task, "ok", task.id, ended, duration, self.now)

            worker.mail.append(done)

    def answer(self, slot):
        worker = self.workers[slot]
        while worker.probes:
            task = worker.probes.popleft()
            elapsed = self.now - worker.running[task] if task in worker.running else -1

            def status(task=task, elapsed=elapsed):
                if task.id in slot.tasks:
                    self.scheduler.status(slot, task, elapsed, "stack", self.now)

            worker.mail.append(status)
        if worker.dump_due:
            worker.dump_due = False
            worker.mail.append(lambda: self.scheduler.dumped(slot, "dump", self.now))

    def deliver(self, slot):
        mail = self.workers[slot].mail
        while mail:
            mail.popleft()()
        self.settle()

    def die(self, slot):
        worker = self.workers[slot]
        worker.killed = True
        self.deliver(slot)
        worker.dead = True
        self.scheduler.exited(slot, Death("signal", signal="SIGKILL"), self.now)
        if self.workers[slot] is worker:
            del self.workers[slot]
        self.settle()

    # What the driver does

    def submit(self, name="task", kind=Task, **fields):
        fields.setdefault("labels", self.labels)
        task = kind(len(self.tasks) + 1, name, name, self.rules.timeout, **fields)
        self.tasks.append(task)
        self.scheduler.submit(task, self.now)
        self.settle()
        return task

    def stream(self, nested=False):
        """One that nobody reads. It pauses as soon as a worker is `responsive` to it."""
        return self.submit("stream", Stream, is_stream=True, may_hold_a_lane=not nested)

    def broadcast(self, name="task"):
        slots = self.scheduler.pinned.live_workers()
        for slot in slots:
            task = Task(len(self.tasks) + 1, name, name, self.rules.timeout, in_batch=True)
            self.tasks.append(task)
            self.meant_for[task] = self.workers[slot]
            self.scheduler.submit_to(slot, task, self.now)
        self.settle()
        return slots

    def abandon(self, task):
        self.scheduler.cancel(task, self.now)
        self.settle()

    def balance(self):
        self.scheduler.balance(self.now)
        self.settle()

    def advance(self, seconds):
        """Let time pass while the pool runs."""
        end = self.now + seconds
        while (due := self._checked + self.timing.check_interval) <= end + 1e-9:
            self._run_timers(max(due, self.now), check=True)
        self._run_timers(max(end, self.now), check=False)

    def pause(self, seconds):
        """Let time pass while the pool does not run."""
        self._run_timers(self.now + seconds, check=True)

    def _run_timers(self, now, check):
        self.now = now
        if self.outbox.wake_at <= now:
            for slot in list(self.workers):
                self.deliver(slot)
            self.scheduler.tick(now)
        if check:
            self._checked = now
            if self.scheduler.needs_checks:
                self.scheduler.check(now)
        self.settle()

    def settle(self):
        if self.closing:
            self.scheduler.wind_down(self.now)
        while self.outbox.items:
            item = self.outbox.items.popleft()
            if isinstance(item, Task):
                self.ended.append(item)
            else:
                self.events.append(item[0](pool="test", time=self.now, **item[1]))

    # For tests

    def of(self, name):
        return [event for event in self.events if event.name == name]

    def responsive(self, seconds):
        """Let time pass, with workers that start, claim tasks, and end when they are told to."""
        for _ in range(round(seconds / self.timing.check_interval)):
            for slot, worker in list(self.start_all().workers.items()):
                if worker.stopping or worker.killed:
                    self.die(slot)
                elif not worker.stopped:
                    self.claim(slot)
                    for task in worker.running:
                        if task.is_stream:
                            task.unread = True
            self.advance(self.timing.check_interval)

    def start_all(self):
        for slot in list(self.workers):
            self.become_ready(slot)
            self.deliver(slot)
        return self

    def measure(self, name, seconds):
        """Run one task of this name, so that the scheduler has an estimate."""
        slot = self.submit(name).slot
        self.claim(slot)
        self.now += seconds
        self.complete(slot)
        self.deliver(slot)
