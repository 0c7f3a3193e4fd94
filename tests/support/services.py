"""Runs a server process on a port that it picks itself, and reads what it prints."""

import contextlib
import os
import subprocess
import time

import psutil

from support.programs import ROOT


def eventually(condition, explain=lambda: ""):
    """Return the first true value of `condition()`, for what gives no event."""
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so\n{explain()}"
        time.sleep(0.05)
    return value


def still_alive(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if alive(process)]


class Service:
    """Its standard output and error go to `log`. Leaving the `with` block kills what is left."""

    def __init__(self, command, log, **env):
        self._log = log
        self._address = None
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")}
        with log.open("w") as file:
            self.process = psutil.Popen(
                command,
                cwd=ROOT,
                env={**inherited, **env},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()

    def family(self):
        """The process and its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def output(self):
        return self._log.read_text()

    def wait(self):
        eventually(lambda: self.process.poll() is not None, self.output)
        return self.process.returncode

    def wait_for(self, condition):
        def check():
            assert self.process.poll() is None, self.output()
            return condition()

        return eventually(check, self.output)

    @property
    def address(self):
        """`host:port`, once it listens."""

        def listeners():
            return [c.laddr for c in self.process.net_connections() if c.status == "LISTEN"]

        if self._address is None:
            [(host, port)] = self.wait_for(listeners)
            self._address = f"{host}:{port}"
        return self._address

    @property
    def url(self):
        return f"http://{self.address}"
