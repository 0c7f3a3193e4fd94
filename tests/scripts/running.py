"""Runs a script as a user does: `python program.py`, in a folder of its own."""

import contextlib
import re
import sys
import textwrap

from faults.programs import Program

GUARD = 'if __name__ == "__main__":\n'


def without_guard(text):
    """The same script, with the guarded block that ends it moved to the top level."""
    top, block = re.split(f"^{GUARD}", text, flags=re.MULTILINE)
    return top + textwrap.dedent(block)


@contextlib.contextmanager
def started(folder, *arguments, **options):
    program = Program([sys.executable, *arguments], folder, **options)
    try:
        yield program
    finally:
        program.end()


def run(folder, *arguments, **options):
    """Returns the program once it has ended."""
    with started(folder, *arguments, **options) as program:
        program.process.wait(90)
        return program
