"""What a program prints to a file or a pipe, beside what its tasks print."""

import os
import sys

from glasspool import Executor

BUFFERED = {"PYTHONUNBUFFERED": ""}


def test_output_comes_in_the_order_in_which_it_was_printed(script):
    program = """
        import sys
        from glasspool import Executor
        print("start")
        with Executor(1) as executor:
            for number in range(2):
                print("submit", number)
                executor.run(print, "task", number)
        print("line buffering", sys.stdout.line_buffering)
    """
    lines = script(program, env=BUFFERED).finish()
    assert lines == ["start", "submit 0", "task 0", "submit 1", "task 1", "line buffering False"]


def test_a_full_pipe_does_not_hold_up_the_pool(monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    full = os.write(writing, bytes(1 << 22))
    os.set_blocking(writing, True)
    with open(reading, "rb") as reader, open(writing, "w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        print("held back")
        with Executor(1) as executor:
            try:
                assert executor.submit(abs, -1).result(30) == 1
            finally:
                assert reader.read(full + 10).endswith(b"held back\n")
