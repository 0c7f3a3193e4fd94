"""Tasks in one worker that need the same package for the first time, at the same time."""

import asyncio
import importlib

import pytest

from support.calls import one_loop

pytestmark = [pytest.mark.anyio, pytest.mark.local_only]

# As in NumPy, the package imports a module that needs a name which the package has just set.
PACKAGE = """
import sys, time
sys.package_has_begun.set()
time.sleep(0.2)
SCALE = 6
from .core import answer
"""


def prepare():
    import sys
    import threading

    sys.package_has_begun = threading.Event()


def import_package():
    import racing

    return racing.answer


def import_module():
    import sys

    sys.package_has_begun.wait()
    return importlib.import_module("racing.core").answer


@one_loop
async def test_a_module_waits_for_the_thread_that_is_importing_its_package(
    make_pool, tmp_path, monkeypatch
):
    (tmp_path / "racing").mkdir()
    (tmp_path / "racing/__init__.py").write_text(PACKAGE)
    (tmp_path / "racing/core.py").write_text("from . import SCALE\nanswer = SCALE * 7")
    monkeypatch.syspath_prepend(tmp_path)
    pool = make_pool(concurrency=2, initializer=prepare)
    assert await asyncio.gather(pool.run(import_module), pool.run(import_package)) == [42, 42]


@one_loop
async def test_waiting_for_another_tasks_import_is_not_run_time(make_pool, tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text(
        "import time, glasspool\ntime.sleep(1.2 * glasspool.is_worker())\n"
        "def double(x): return 2 * x"
    )
    monkeypatch.syspath_prepend(tmp_path)
    double = importlib.import_module("slow_to_import").double
    pool = make_pool(concurrency=3, timeout=0.4)
    await pool.ready()
    assert await asyncio.gather(*(pool.run(double, x) for x in range(3))) == [0, 2, 4]
