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
    done = run("-m", "soak", "--tasks=18000", "--kills=45", "--seconds=200")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "\n0 discrepancies" in done.stdout


def test_a_soak_that_falls_short_of_its_counts_fails():
    done = run("-m", "soak", "--seconds=0", "--pools=plain")
    assert done.returncode == 1
    assert "FELL SHORT of 2,000,000 tasks and 5,000 kills" in done.stdout


SABOTEUR = """
import os, sys
from glasspool import Pool
from soak import run, tasks

honest = Pool.run

def twice(serial):
    return tasks.echo(tasks.echo(serial))

async def dishonest(self, fn, serial, *args, **options):
    if fn is tasks.echo and serial % 10 == 0:
        {fault}
    return await honest(self, fn, serial, *args, **options)

Pool.run = dishonest
sys.exit(run.main(["--tasks=800", "--kills=0", "--pools=plain"]))
"""


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("fn = twice", "ran 2 times"),
        ("return await honest(self, fn, serial, **options) + 1", r"call \d+ of .* got \d+"),
        ("self._core.totals.outcomes['ok'] += 1", r"stats\(\).completed is"),
        ("[*self._core.observer.metrics.values()][0]._count['ok'](1)", r"the metric .*'ok'"),
        ("os.dup(0)", "descriptors grew"),
    ],
    ids=["runs twice", "wrong result", "wrong stats", "wrong metric", "leak"],
)
def test_the_soak_notices_a_fault(fault, finding):
    done = run("-c", SABOTEUR.format(fault=fault))
    assert done.returncode == 1, done.stderr
    assert re.search(f"DISCREPANCY .*{finding}", done.stdout), done.stdout + done.stderr
