"""Runs the `glasspool` command, on a pseudo-terminal or on pipes."""

import contextlib
import json
import os
import pty
import select
import subprocess
import sys
import termios

COMMAND = [sys.executable, "-m", "glasspool"]


def command(*arguments):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


def json_of(*arguments):
    """What the command prints with --json, or an empty list if it fails."""
    return json.loads(command(*arguments, "--json").stdout or "[]")


class Terminal:
    def __init__(self, *arguments):
        self.fd, device = pty.openpty()
        termios.tcsetwinsize(device, (40, 160))
        env = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=device,
            stdout=device,
            stderr=device,
            env=env | {"TERM": "xterm"},
        )
        os.close(device)
        self._output = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    @property
    def output(self):
        return self._output.decode(errors="replace")

    def _read(self):
        assert select.select([self.fd], [], [], 60)[0], self.output
        with contextlib.suppress(OSError):  # How Linux says that the other side has closed.
            self._output += (data := os.read(self.fd, 65536))
            return data

    def wait_for(self, *texts):
        while not all(text in self.output for text in texts):
            assert self._read(), self.output

    def finish(self, status=0):
        while self._read():
            pass
        assert self.process.wait() == status, self.output
        return self.output


def in_terminal(*arguments, status=0):
    with Terminal(*arguments) as terminal:
        return terminal.finish(status)
