"""A short soak, and proof that its checks notice a pool that misbehaves."""

import os
import re
import subprocess
import sys

import pytest

from support.programs import ROOT


def run(*arguments):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path[1:]])}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.timeout(300)
def test_a_short_soak_finds_no_discrepancy():
    faults = "--kills=45", "--pauses=12", "--freezes=2", "--templates=6"
    done = run("-m", "soak", "--tasks=18000", *faults, "--seconds=200")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "\n0 discrepancies" in done.stdout
    assert re.search(r" [1-9][\d,]* batches ran in automatic chunks", done.stdout)
    assert re.search(r" [1-9][\d,]* tasks were aborted", done.stdout)
    assert re.search(r" [1-9]\d* restarts, [1-9]\d* resizes, [1-9]\d* broadcasts", done.stdout)
    assert re.search(r" [1-9][\d,]* tasks reported progress", done.stdout)
    assert re.search(r" items shared a batch, [1-9][\d,]* aborted in it", done.stdout)


def test_a_soak_that_falls_short_of_its_counts_fails():
    done = run("-m", "soak", "--seconds=0", "--pools=plain")
    assert done.returncode == 1
    assert "FELL SHORT of 500,000 tasks, 1,000 kills" in done.stdout


SABOTEUR = """
import os, sys
from glasspool import Executor, Pool
from soak import run, tasks

honest, honest_map, honest_stream, honest_submit = Pool.run, Pool.map, Pool.stream, Executor.submit

def twice(serial):
    return tasks.echo(tasks.echo(serial))

async def dishonest(self, fn, serial, *args, **options):
    if fn is tasks.echo and serial % 10 == 0:
        {fault}
    return await honest(self, fn, serial, *args, **options)

async def reversed_map(*args, **options):
    return (await honest_map(*args, **options))[::-1]

async def short_map(*args, **options):
    return (await honest_map(*args, **options))[:-1]

async def idle_restart(self, **options):
    pass

def short_stream(self, fn, serial, length, *args):
    return honest_stream(self, fn, serial, length - 1, *args)

def neighbours_submit(self, fn, serial, *args):
    return honest_submit(self, fn, serial ^ 1, *args)

{replace}
no_faults = ["--" + fault + "=0" for fault in run.FAULTS]
sys.exit(run.main(["--tasks={tasks}", *no_faults, "--pools={pool}"]))
"""


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("fn = twice", "ran 2 times"),
        ("return await honest(self, fn, serial, **options) + 1", r"call \d+ of .* got \d+"),
        ("self._core.totals.outcomes['ok'] += 1", r"stats\(\).completed is"),
        ("self._core.hooks.attached[0]._count['ok'](1)", r"the metric .*'ok'"),
        ("os.dup(0)", "descriptors grew"),
    ],
    ids=["runs twice", "wrong result", "wrong stats", "wrong metric", "leak"],
)
def test_the_soak_notices_a_fault(fault, finding):
    assert_notices(finding, fault=fault, replace="Pool.run = dishonest", tasks=800, pool="plain")


@pytest.mark.parametrize(
    ("replace", "pool", "finding"),
    [
        ("Pool.map = reversed_map", "plain", "but its .* imply"),
        ("Pool.map = short_map", "plain", r"a batch gave \d+ results of"),
        ("Pool.stream = short_stream", "plain", r"stream \d+ ended after"),
        ("Pool.restart = idle_restart", "plain", "after a restart, workers have the versions"),
        ("Executor.submit = neighbours_submit", "executor", r"call \d+ of .* got \d+"),
    ],
    ids=[
        "map out of order",
        "map cut short",
        "stream cut short",
        "restart that does nothing",
        "another thread's result",
    ],
)
def test_the_soak_notices_a_fault_in_each_interface(replace, pool, finding):
    assert_notices(finding, fault="pass", replace=replace, tasks=20_000, pool=pool)


def assert_notices(finding, **parts):
    done = run("-c", SABOTEUR.format(**parts))
    assert done.returncode == 1, done.stderr
    assert re.search(f"DISCREPANCY .*{finding}", done.stdout), done.stdout + done.stderr
