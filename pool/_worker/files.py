"""Writes out what open files still hold in their buffers."""

from __future__ import annotations

import io
import os
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BUFFERED = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
_COMPRESSED = ("gzip", "GzipFile"), ("bz2", "BZ2File"), ("lzma", "LZMAFile")


def buffered_files(objects: list[Any]) -> list[Any]:
    compressed = [getattr(sys.modules.get(module), name, None) for module, name in _COMPRESSED]
    # By id, since a class with a metaclass need not be hashable.
    kinds = set(map(id, (*_BUFFERED, *compressed)))
    return [obj for obj in objects if id(type(obj)) in kinds]


def save_files(files: list[Any], *, final: bool) -> None:
    """If `final`, compressed files are closed, since they are unreadable until then."""
    flushes = [(file, "flush") for file in files if type(file) in _BUFFERED]
    closes = [(file, "close") for file in files if final and type(file) not in _BUFFERED]
    for file, method in (*flushes, *closes) * 2:  # Twice, for what the closes wrote.
        try:
            # Writing to a pipe or a socket could wait for ever.
            if file.writable() and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                getattr(file, method)()
        except Exception:
            continue
