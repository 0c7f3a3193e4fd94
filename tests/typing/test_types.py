"""Type-checks the cases beside this file.

Each expected error is a `type: ignore` with its code, which strict mode reports if unused.
"""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_right_uses_check_and_wrong_ones_are_errors(tmp_path):
    cases = sorted(Path(__file__).parent.glob("*_cases.py"))
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path, *cases]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
