"""Whole programs, for faults that end or fork the pool's own process."""

import contextlib
import os
import re
import subprocess
import sys
import textwrap

import psutil
import pytest
from faults.harness import PATIENCE, is_gone, wait_until

from support.programs import ROOT, require

# For programs that define `async def main()`.
LOOPS = {
    "asyncio": "import asyncio; asyncio.run(main())",
    "uvloop": "import uvloop; uvloop.run(main())",
    "trio": "import trio; trio.run(main)",
}


def source(*parts):
    return "\n".join(textwrap.dedent(part) for part in parts) + "\n"


def unshared(*flags):
    """A command prefix for namespaces of the program's own, as in a container."""
    if sys.platform != "linux":
        pytest.skip("namespaces are Linux's")
    prefix = [require("unshare"), "--user", "--map-root-user", *flags]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow user namespaces")
    return prefix


class Program:
    def __init__(self, argv, folder, stdin=None, env=None, fds=()):
        self._out, self._err = folder / "stdout", folder / "stderr"
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                argv,
                cwd=folder,
                env={**os.environ, "PYTHONPATH": path, **(env or {})},
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                pass_fds=fds,
                start_new_session=True,
                text=True,
            )
        self.pid = self.process.pid
        self._seen = set()
        with self.process.stdin as pipe:
            pipe.write(stdin or "")

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, condition):
        wait_until(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.out + self.err

    def descendants(self):
        found = psutil.Process(self.pid).children(recursive=True)
        self._seen.update(found)
        return found

    def finish(self, code=0, quietly=True):
        """Returns the lines that it printed."""
        assert self.process.wait(PATIENCE) == code, self.out + self.err
        # Whether this advice comes depends on the speed of the machine.
        err = re.sub(r"A replacement worker .* on imports\..*\n", "", self.err)
        assert not (quietly and err), err
        return self.out.splitlines()

    def end(self):
        if self.process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.descendants()
            self.process.kill()
            self.process.wait()
        for process in self._seen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def wait_until_gone(processes):
    """Well before any of the tasks here would end by itself."""
    assert processes
    wait_until(lambda: all(map(is_gone, processes)), patience=20)
