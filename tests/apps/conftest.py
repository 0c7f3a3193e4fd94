import contextlib
import subprocess
import sys

import pytest

from support.programs import ROOT

# The dev extra has no aiogram there.
collect_ignore = ["test_aiogram.py"] if sys.version_info >= (3, 15) else []


@pytest.fixture
def start_python():
    """Starts Python in the project's root, and kills it if it outlives the test."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            # Linux shares CPU out by session, so in ours it would starve beside others' workers.
            process = subprocess.Popen(
                [sys.executable, *args], cwd=ROOT, start_new_session=True, **pipes, **options
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def run_python(start_python):
    """Runs Python to a clean end, and returns its standard output and error."""

    def run(*args, **options):
        process = start_python(*args, **options)
        output, errors = process.communicate(timeout=100)
        assert process.returncode == 0, errors
        return output, errors

    return run
