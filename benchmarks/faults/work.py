"""The tasks. Each runs in its scenario's own folder, and none lasts beyond a minute."""

import os
import subprocess
import threading
import time
from pathlib import Path

LONGEST = 60
CAUSE = "the model is missing"


class Refused(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def announce(name, pid):
    Path(f"{name}.part").write_text(str(pid))
    os.rename(f"{name}.part", name)


def hold(name):
    """Writes its pid to the file `name`, and runs until that is removed."""
    announce(name, os.getpid())
    deadline = time.monotonic() + LONGEST
    while os.path.exists(name) and time.monotonic() < deadline:
        time.sleep(0.02)
    return name


def segfault():
    import ctypes
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def launch(name):
    with subprocess.Popen(["sleep", str(LONGEST)]) as command:
        announce(name, command.pid)


def fail_to_load():
    raise LookupError(CAUSE)


def refuse():
    raise Refused(403, "not allowed")


def make_lock():
    return threading.Lock()
