"""Compares glasspool with no pool, fork and spawn, on the scripts in programs/.

Each script is written for ProcessPoolExecutor, and only that import is changed. For each line that
it prints, glasspool must print what fork and spawn print if they agree, and otherwise what the
script prints with no pool. A comment in the script marks an exception:

    # Fork and spawn are both wrong: REASON       the answer with no pool is the right one
    # It fails with: WORDS | MORE WORDS           no right answer can be had; the error says why
    # Unguarded, it fails with: WORDS             the same, only when the guard is taken away
    # Unguarded, a known limit: WHAT              the answer is wrong, and no error says so
"""

import functools
import itertools
import re
import tempfile
from pathlib import Path

import pytest
from scripts.running import run, without_guard

PROGRAMS = Path(__file__).parent / "programs"
STANDARD_IMPORT = re.compile(
    r"^from concurrent.futures import ProcessPoolExecutor(?:, (.*))?", re.M
)
IMPORTS = {
    "no pool": "from scripts.stand_ins import NoPool",
    "fork": "from scripts.stand_ins import fork",
    "spawn": "from scripts.stand_ins import spawn",
    "Executor": "from glasspool import Executor",
    "Pool": "from scripts.stand_ins import OnPool",
}
# Pool differs from Executor in when it runs the top level, which needs a guard.
WAYS = [("Executor", "guarded"), ("Executor", "unguarded"), ("Pool", "guarded")]
SLOW_TO_IMPORT = re.compile(
    r"^(import|from) (django|loguru|pandas|pydantic|scipy|sqlalchemy)\b", re.M
)


def cases(folder):
    """Parametrizes a test with every way to run the scripts in this folder on glasspool."""
    rows = [
        pytest.param(
            path, interface, form, id=f"{path.stem}-{interface}-{form}", marks=limits(path, form)
        )
        for path in sorted((PROGRAMS / folder).glob("*.py"))
        for interface, form in WAYS
        if interface == "Executor" or not SLOW_TO_IMPORT.search(path.read_text())
    ]
    assert rows
    return pytest.mark.parametrize(("path", "interface", "form"), rows)


def limits(path, form):
    reasons = re.findall("^# Unguarded, a known limit: (.*)", path.read_text(), re.M)
    return [
        pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
        for reason in reasons
        if form == "unguarded"
    ]


def run_on(way, text):
    """Returns the exit code, the printed lines and the error output."""

    def replacement(match):
        others = f"\nfrom concurrent.futures import {match[1]}" if match[1] else ""
        return f"{IMPORTS[way]} as ProcessPoolExecutor{others}"

    text, count = STANDARD_IMPORT.subn(replacement, text)
    assert count == 1
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(text)
        program = run(Path(folder), "program.py", "--limit", "3")
        return program.process.returncode, program.out.splitlines(), program.err


@functools.cache
def right_answer(path):
    text = path.read_text()
    code, plain, errors = run_on("no pool", text)
    assert code == 0 and plain, errors
    forked, spawned = (run_on(way, text)[1] for way in ("fork", "spawn"))
    assert forked, "The script must work under fork, at least up to its first line."
    answer = [
        under_fork if under_fork == under_spawn and under_fork is not None else with_no_pool
        for with_no_pool, under_fork, under_spawn in itertools.zip_longest(plain, forked, spawned)
    ]
    if "# Fork and spawn are both wrong: " in text:
        assert answer != plain, "The script is marked, but fork and spawn are not both wrong."
        return plain
    return answer


def check(path, interface, form):
    text = path.read_text()
    answer = right_answer(path)
    code, lines, errors = run_on(interface, text if form == "guarded" else without_guard(text))
    marks = "It" if form == "guarded" else "It|Unguarded, it"
    if failure := re.search(f"^# (?:{marks}) fails with: (.*)", text, re.M):
        assert code == 1 and lines == answer[: len(lines)], errors
        # The last exception's message and notes, without the source lines above them.
        message = re.split(r'^  File ".*\n(?:    .*\n)*', errors, flags=re.M)[-1]
        for words in failure[1].split(" | "):
            assert words in message, errors
    else:
        assert lines == answer, errors
        assert code == 0 and "Traceback" not in errors, errors
