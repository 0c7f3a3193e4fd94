"""Rows in which each pool is alone in a program of its own. The programs take turns."""

import contextlib
import os
import subprocess
import sys

from .harness import OURS, ROOT, SCRIPTS, check, compare, selection
from .pools import EVERY_SETTING, WORKERS, each


@contextlib.contextmanager
def _programs(script, size):
    """The script, running once for each pool. `size` gives a pool's size from its name."""
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        programs = {}
        for name in filter(selection.has_contender, EVERY_SETTING):
            command = [sys.executable, SCRIPTS / script, name, str(size(name))]
            programs[name] = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
        for name, program in programs.items():
            check(program.stdout.readline() == "ready\n", name)
        yield programs
        for program in programs.values():
            program.stdin.close()  # So that they all exit at once.


async def _sample(program, measure):
    print(measure, file=program.stdin, flush=True)
    check(answer := program.stdout.readline(), program.args[2])
    return float(answer)


async def _rows(script, size, unit, measures, rounds=5):
    """`measures` maps each row's name to the script's name for its measure."""
    if not any(map(selection.has_row, measures)):
        return []
    with _programs(script, size) as programs:
        return [
            await compare(name, unit, each(programs, _sample, measure), rounds)
            for name, measure in measures.items()
        ]


def _size_for_one_caller(name):
    """One caller keeps only one worker busy, and the peers are quickest without a second."""
    return WORKERS if name == OURS else 1


async def alone():
    trips = {"Round trip, a bare function": "bare", "Round trip, a task that raises": "raises"}
    return await _rows("module_tasks.py", _size_for_one_caller, "µs", trips, 7)


async def script():
    trips = {
        "Round trip, a script's dataclass": "dataclass",
        "Round trip, a script's bound method": "method",
        "Round trip, a script's partial with keywords": "partial",
    }
    batch = {"Batch of script tasks that read a large global": "large_global"}
    return [
        *await _rows("script_tasks.py", _size_for_one_caller, "µs", trips),
        *await _rows("script_tasks.py", lambda name: WORKERS, "tasks/s", batch),
    ]
