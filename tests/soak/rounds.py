"""Drives one pool: a round of load and faults, a rest, and an audit."""

import logging
import threading
import time
from collections import Counter
from random import Random

import anyio
from opentelemetry.sdk.trace import TracerProvider

from glasspool import Executor, Pool
from glasspool.telemetry import instrument

from . import audit, callers, mix, resources, tasks
from .callers import in_thread
from .control import Operator
from .faults import START_TIMEOUT, Faults
from .witness import Witness

PATIENCE = 60  # Seconds with no progress that count as a hang.


class Subject:
    def __init__(self, name, seed, serials, registry, folder, complain):
        self.profile = profile = mix.PROFILES[name]
        self.counts = Counter()  # Of tasks that ran, by interface too, and of faults.
        self._registry = registry
        self._complain = lambda problem: complain(f"{name}: {problem}")
        self._random = Random(f"{seed} {name} rounds")
        self._work = mix.work(profile, Random(f"{seed} {name} calls"), serials)
        self._lock = threading.Lock()
        evidence = folder / name
        evidence.touch()
        self.pool = (Executor if profile.executor else Pool)(
            module=tasks.__name__,
            preload=profile.executor,
            name=name,
            size=mix.SIZE,
            kill_timeout=0.03,
            start_timeout=START_TIMEOUT,
            # Workers are also killed as they start, which is no reason to wait or give up.
            backoff=lambda _: 0,
            max_restarts=1000,
            initializer=tasks.open_evidence,
            initargs=(str(evidence),),
            **profile.options,
        )
        provider = TracerProvider(shutdown_on_exit=False)
        instrument(self.pool, registry=registry, tracer_provider=provider, traces=profile.traced)
        self.witness = Witness(self.pool, evidence, self._complain)
        self._faults = Faults(self.pool, self.witness, self._random, self._complain)
        self._operator = Operator(
            self.pool,
            profile,
            str(evidence),
            Random(f"{seed} {name} control"),
            serials,
            self.counts,
            self._complain,
        )
        provider.add_span_processor(self.witness)
        logging.getLogger("soak.task").addHandler(self.witness)

    async def ready(self):
        await (in_thread(self.pool.ready) if self.profile.executor else self.pool.ready())

    async def play_round(self, count, faults):
        """Have `count` calls admitted, with so many of each fault spread among them."""
        self._made, self._left = [], count
        self._faults.plan(count, faults)
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch, group.cancel_scope)
            async with anyio.create_task_group() as load:
                load.start_soon(self._call)
                if self.profile.violence and not self.profile.traced:
                    load.start_soon(self._operator.play)
            # The pool finds that a worker has stopped only when it has work for that worker.
            while self._faults.still_frozen:
                await anyio.sleep(0.05)
                self._left = 8
                await self._call()
            await self._come_to_rest()
            self._audit()
            group.cancel_scope.cancel()

    async def _call(self):
        async with anyio.create_task_group() as group:
            if self.profile.executor:
                for _ in range(self._random.choice(mix.THREADS)):
                    group.start_soon(in_thread, self._keep_calling_executor)
            else:
                for _ in range(self._random.choice(mix.CALLERS)):
                    group.start_soon(self._keep_calling_pool)

    async def _watch(self, scope):
        made, since = 0, time.monotonic()
        while time.monotonic() < since + PATIENCE:
            await anyio.sleep(0.002)
            with self._lock:
                self._faults.tend()
            if len(self._made) != made:
                made, since = len(self._made), time.monotonic()
        left = resources.survivors(self.witness.ends)
        self._complain(f"hung with {self.pool.stats()}; processes left behind: {left}")
        scope.cancel()

    def _take(self):
        with self._lock:
            if self._left <= 0:
                return None
            self._made.append(work := next(self._work))
            self._left -= max(len(work.calls), 1)
            self._faults.inject(self._left)
            return work

    def _back_off(self, work, delay):
        """Returns the caller's new delay. A refused call is made up for."""
        if getattr(work, "outcome", None) != "rejected":
            return 0
        with self._lock:
            self._left += 1
        return min(delay * 2 + self._random.uniform(0, 0.01), 0.2)

    async def _keep_calling_pool(self):
        delay = 0
        while work := self._take():
            await callers.use_pool(self.pool, work, self._complain)
            if delay := self._back_off(work, delay):
                await anyio.sleep(delay)

    def _keep_calling_executor(self):
        delay = 0
        while work := self._take():
            callers.use_executor(self.pool, work, self._complain)
            if delay := self._back_off(work, delay):
                time.sleep(delay)

    async def _come_to_rest(self):
        # An executor's thread may be part-way through a change. `ready` waits its turn there.
        for _ in range(2):
            while not self._is_at_rest():
                await anyio.sleep(0.005)
            await self.ready()

    def _is_at_rest(self):
        stats = self.pool.stats()
        return (
            [worker.state for worker in stats.workers] == ["idle"] * stats.size
            and self._faults.over
            and not resources.survivors(self.witness.ends)
        )

    def _audit(self):
        witness, faults, runs = self.witness, self._faults, self.witness.take_runs()
        broadcasts = self._operator.broadcasts
        calls = [call for work in (*self._made, *broadcasts) for call in work.calls]
        for call in calls:
            if call.serial in runs:
                self.counts.update(["tasks", type(call).__name__])
        self.counts["kills"] += sum(witness.ends[p].name == "worker:crash" for p in faults.killed)
        self.counts["aborts"] += sum(c.abort_after is not None and c.given_up for c in calls)
        shared = [call for call in calls if call.finished and (call.finished.batch_size or 0) > 1]
        self.counts["items"] += len(shared)
        self.counts["aborted items"] += sum(c.aborted_at_start and c.given_up for c in shared)
        self.counts["displaced"] += witness.displaced
        self.counts["progress"] += sum(call.progress is not None for call in calls)
        self.counts["templates"] += faults.templates
        self.counts["pauses"] += faults.pauses
        self.counts["freezes"] += len(faults.frozen)
        self.counts["freezes that the pool ended"] += len(faults.frozen.keys() - faults.killed)
        audit.add_to_totals(calls, witness.totals)
        batches = [work for work in self._made if isinstance(work, mix.Batch)]
        automatic = [batch for batch in batches if batch.size is None]
        for batch in automatic:
            ran = sum(serial in runs for serial, _ in batch.items)
            self.counts["batches in automatic chunks"] += ran > len(batch.calls)
        concurrency = self.profile.options.get("concurrency", 1)
        for problem in (
            *(fault for batch in automatic for fault in audit.check_automatic_batch(batch, runs)),
            *(problem for broadcast in broadcasts for problem in broadcast.problems(runs)),
            *audit.check_calls(calls, witness, runs, self.profile),
            *(problem for batch in batches if batch.size for problem in audit.check_batch(batch)),
            *audit.check_deaths(calls, witness, faults, concurrency),
            *audit.check_totals(witness, self.pool.stats(), self._registry, self.pool.name),
        ):
            self._complain(problem)
        self._made = []
        witness.forget()

    async def close(self):
        with anyio.move_on_after(PATIENCE) as scope:
            await (in_thread(self.pool.shutdown) if self.profile.executor else self.pool.close())
        if scope.cancel_called or self.witness.living:
            self._complain(f"closing hung, or did not report the end of {self.witness.living}")
