"""The command line that `ps` shows for this process."""

import os

from .system import LINUX

_ARG_START = 45  # Among the fields of /proc/self/stat that follow the program's name.


def set_title(title: str) -> None:
    """On Linux, write over the arguments, of which Python keeps its own copy."""
    if not LINUX:
        return
    try:
        with open("/proc/self/stat", "rb", buffering=0) as stat:
            fields = stat.read(4096).rpartition(b")")[2].split()
        start, end = map(int, fields[_ARG_START : _ARG_START + 2])
        if start and end - start > 2:
            # When the last byte is not 0, Linux shows the arguments only up to the first 0.
            padded = (title.encode()[: end - start - 2] + b"\0").ljust(end - start)
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), padded, start)
    except (OSError, ValueError):
        pass  # There is no /proc, or a sandbox forbids this.
