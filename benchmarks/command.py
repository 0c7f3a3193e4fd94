"""The command line."""

import argparse
import logging
import os
import subprocess
import sys
from time import perf_counter

from . import groups, report
from .harness import selection


def _parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add = parser.add_argument
    add("groups", nargs="*", help=f"any of {', '.join(groups.GROUPS)}; all by default")
    add("--row", default="", help="only the rows of one group whose names contain this")
    add("--peer", default="", help="only the peers whose names contain this")
    add("--rounds", type=int, help="this many rounds, in place of each row's own number")
    add("--write", action="store_true", help="update docs/benchmarks.md and the README")
    add("--table-only", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - groups.GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    if arguments.row and len(arguments.groups) != 1:
        parser.error("--row needs exactly one group")
    if arguments.write and (arguments.row or arguments.peer or arguments.rounds):
        parser.error("--write records whole groups: leave out --row, --peer and --rounds")
    return arguments


def _run_here(name, arguments):
    selection.row, selection.peer = arguments.row, arguments.peer
    selection.rounds = arguments.rounds
    # Some groups crash workers and overload the pool on purpose.
    logging.getLogger("glasspool").addHandler(logging.NullHandler())
    rows = groups.run(name)
    if not rows:
        sys.exit(f"no row of {name} contains {arguments.row!r}")
    if arguments.write:
        report.write_table(name, rows)


def _run_apart(names, arguments):
    """Gives each group a new process, free of the others' imports. Returns those that failed."""
    flags = [f"--peer={arguments.peer}", f"--rounds={arguments.rounds or 0}"]
    flags += ["--write", "--table-only"] if arguments.write else []
    failed = []
    for name in names:
        start = perf_counter()
        if subprocess.call([sys.executable, "-m", "benchmarks", name, *flags]):
            failed.append(name)
        print(f"[{name} took {perf_counter() - start:.0f} s]\n", flush=True)
    return failed


def _restart_with_bytecode_caches():
    """Without cached bytecode, each start of a worker would also time the compiler."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.execv(sys.executable, sys.orig_argv)


def main():
    _restart_with_bytecode_caches()
    arguments, failed = _parse(), []
    if len(arguments.groups) == 1:
        _run_here(arguments.groups[0], arguments)
    else:
        failed = _run_apart(arguments.groups or groups.GROUPS, arguments)
    if arguments.write and not arguments.table_only:
        report.write_summaries()
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
