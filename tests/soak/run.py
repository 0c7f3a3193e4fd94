"""Plays rounds on each pool in turn until the counts are reached, and reports."""

import argparse
import itertools
import logging
import math
import tempfile
import time
from collections import Counter
from pathlib import Path

import anyio
from prometheus_client import CollectorRegistry

from glasspool import Pool

from . import mix, resources
from .rounds import Subject

MAX_ROUND = 2000  # Calls, for each of a pool's shares.
MIN_CYCLES = 4  # The first half of them warm up.
FAULTS = ("kills", "pauses", "freezes", "templates")
BACKENDS = {
    "asyncio": {},
    "uvloop": {"backend_options": {"use_uvloop": True}},
    "trio": {"backend": "trio"},
}


class Soak:
    def __init__(self, options):
        self.options = options
        self.problems = []
        self.subjects = []
        self.warm = self.last = None
        self.began = time.monotonic()

    @property
    def counts(self):
        return sum((subject.counts for subject in self.subjects), Counter())

    @property
    def goals(self):
        return {what: getattr(self.options, what) for what in ("tasks", *FAULTS)}

    @property
    def elapsed(self):
        return time.monotonic() - self.began

    @property
    def reached(self):
        return self.counts >= Counter(self.goals)

    async def run(self, folder):
        async with Pool(size=1):
            pass  # The first pool opens the resource tracker's pipe, which then stays open.
        before = resources.held()
        shared = self.options.seed, itertools.count(), CollectorRegistry(), folder
        self.subjects = [
            Subject(name, *shared, self.problems.append) for name in self.options.pools
        ]
        try:
            for subject in self.subjects:
                await subject.ready()
            await self._play()
        finally:
            for subject in self.subjects:
                await subject.close()
        if self.warm:
            self.problems += resources.growth(self.warm, self.last)
        self.problems += [
            f"after close, {p}" for p in resources.growth(before, resources.held(), {})
        ]

    async def _play(self):
        options, subjects = self.options, self.subjects
        shares = sum(subject.profile.share for subject in subjects)
        size = min(math.ceil(options.tasks / MIN_CYCLES / shares * 1.05), MAX_ROUND)
        cycles = math.ceil(options.tasks / size / shares)
        violence = sum(subject.profile.violence for subject in subjects) or 1
        owed = Counter()
        for cycle in itertools.count(1):
            # Some faults hit a worker that was ending anyway, and are made up for later.
            missing = Counter(self.goals) - self.counts
            for subject in subjects:
                if self.problems or self.elapsed > options.seconds:
                    return
                part, due = subject.profile.violence / violence / max(cycles - cycle, 1), {}
                for what in FAULTS:
                    owed[what] += missing[what] * part
                    due[what] = math.ceil(owed[what])
                    owed[what] -= due[what]
                await subject.play_round(size * subject.profile.share, due)
            calm = [s.witness.living for s in subjects if not s.profile.violence]
            self.last = resources.measure(set().union(*calm))
            if cycle <= max(MIN_CYCLES // 2, min(cycles // 8, 8)):
                self.warm = self.last
            if cycle % 5 == 0:
                counts = _listed({what: self.counts[what] for what in self.goals})
                print(
                    f"{self.elapsed:5.0f} s {counts} {self.last['memory MiB']:>4} MiB", flush=True
                )
            if self.reached:
                return

    def report(self):
        options = self.options
        print(f"seed {options.seed} on {options.backend}, {self.elapsed:.0f} s")
        counts = self.counts
        print(_listed({what: counts[what] for what in self.goals}))
        print(f"  the pool itself ended {counts['freezes that the pool ended']:,} of the freezes")
        print(f"  {counts['batches in automatic chunks']:,} batches ran in automatic chunks")
        print(f"  {counts['aborts']:,} tasks were aborted")
        print(f"  {counts['progress']:,} tasks reported progress")
        print(
            f"  {counts['items']:,} items shared a batch, {counts['aborted items']:,} aborted in it"
        )
        print(f"  {counts['displaced']:,} waiting tasks were refused to let another tenant in")
        print(f"  {_listed({k: counts[k] for k in ('restarts', 'resizes', 'broadcasts')})}")
        threaded = sum(s.counts["tasks"] for s in self.subjects if s.profile.executor)
        print(
            f"  of the tasks, {counts['Chunk']:,} were chunks of a map or imap, "
            f"{counts['Stream']:,} were streams, and {threaded:,} came from an Executor's callers"
        )
        totals = sum((subject.witness.totals for subject in self.subjects), Counter())
        for metric in ("tasks", "rejections", "worker_crashes", "worker_exits"):
            counts = [f"{k[1]} {n:,}" for k, n in totals.most_common() if k[0] == f"{metric}_total"]
            print(f"  {metric}: {', '.join(counts)}")
        for what, value in (self.last or {}).items():
            print(f"  {what}: {self.warm[what]:,} after warm-up, {value:,} at the end")
        for problem in self.problems[:20]:
            print(f"DISCREPANCY {problem}")
        print(f"{len(self.problems)} discrepancies")
        if not self.reached:
            print(f"FELL SHORT of {_listed(self.goals)}")


def _listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def main(arguments=None):
    parser = argparse.ArgumentParser("soak")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=500_000, help="tasks that must run")
    parser.add_argument("--kills", type=int, default=1000, help="workers that must be killed")
    parser.add_argument("--pauses", type=int, default=300, help="SIGSTOPs, each with a SIGCONT")
    parser.add_argument("--freezes", type=int, default=20, help="SIGSTOPs with no SIGCONT")
    parser.add_argument("--templates", type=int, default=50, help="templates that must be killed")
    parser.add_argument("--seconds", type=float, default=1800, help="when to stop, short or not")
    parser.add_argument("--backend", choices=BACKENDS, default="asyncio")
    parser.add_argument("--pools", choices=mix.PROFILES, nargs="+", default=list(mix.PROFILES))
    options = parser.parse_args(arguments)
    if options.tasks < 1:
        parser.error("--tasks must be at least 1")
    # Incidents are the point here. A failing listener shows in the metrics.
    logging.getLogger("glasspool").addFilter(lambda record: record.exc_info is not None)
    soak = Soak(options)
    with tempfile.TemporaryDirectory(prefix="glasspool-soak-") as folder:
        anyio.run(soak.run, Path(folder), **BACKENDS[options.backend])
    soak.report()
    return 0 if soak.reached and not soak.problems else 1
