"""Reads the working directory quickly enough to do so for every task."""

from __future__ import annotations

import functools
import os
import sysconfig
from collections.abc import Callable

_PATH_MAX = 4096


def _getcwd() -> bytes | None:
    try:
        return os.getcwdb()
    except OSError:
        return None


def _directory_reader() -> Callable[[], bytes | None]:
    """os.getcwd() gives up the GIL, and a busy thread then keeps it for 5 ms."""
    if os.name != "posix" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return _getcwd
    try:
        import ctypes

        getcwd = ctypes.PyDLL(None).getcwd
    except (ImportError, OSError):
        return _getcwd
    getcwd.restype = ctypes.c_char_p
    buffer = ctypes.create_string_buffer(_PATH_MAX)
    return functools.partial(getcwd, ctypes.byref(buffer), ctypes.c_size_t(_PATH_MAX))


# Gives None if the directory has been deleted.
working_directory = _directory_reader()
