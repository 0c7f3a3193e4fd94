"""A whole script that opens a pool of two, runs one task and exits."""

import subprocess
import sys
from functools import partial
from time import perf_counter

from .harness import OURS, SCRIPTS, check, compare


async def _whole_run(script, *arguments):
    command = [sys.executable, SCRIPTS / script, *arguments]
    start = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        status = program.wait()
        elapsed = perf_counter() - start
        # The output ends only when the script's helpers have gone too, which is not timed.
        check(status == 0 and program.stdout.read() == b"49\n", script)
    return elapsed * 1e3


async def startup():
    ours = partial(_whole_run, "one_task_glasspool.py")
    standard = partial(_whole_run, "one_task_standard.py")
    peer = {"ProcessPoolExecutor/forkserver": partial(standard, "forkserver")}
    others = {method: partial(standard, method) for method in ("fork", "spawn")}
    with_metrics = {OURS: partial(ours, "metrics"), **peer, **others}
    return [
        await compare("Whole script, with metrics", "ms", with_metrics, 7, tuple(others)),
        await compare("Whole script, without telemetry", "ms", {OURS: ours, **peer}),
    ]
