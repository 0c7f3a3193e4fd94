"""What a worker is started from: an interpreter, and the same glasspool as is loaded here."""

from __future__ import annotations

import contextlib
import os
import sys
import zlib

PACKAGE = os.path.normpath(os.path.join(__file__, "../../.."))  # pathlib is slow to import.
UPGRADED = (
    f"glasspool's files in {PACKAGE} were upgraded or removed after this program loaded them. "
    "Restart the program, so that it and its workers have one version"
)


class CannotStart(Exception):
    """No retry can start a worker. The message is a clause that says what can."""


def is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False))


def find_interpreter() -> str:
    """The Python that this program runs on. A host such as uWSGI puts itself in sys.executable."""
    if is_frozen():
        if hasattr(sys, "_glasspool_hook"):
            return sys.executable
        # It would run the whole program again, and each copy would start more workers.
        raise CannotStart(
            "this program is frozen. Build it with PyInstaller where glasspool is installed, which "
            "adds the hook that it needs, or pass python= with an interpreter of the same version "
            "that has glasspool and the tasks' modules installed"
        )
    named = sys.executable or ""
    if os.path.basename(named).lower().startswith(("python", "pypy")):
        return named
    version = "{}.{}".format(*sys.version_info)
    for name in (f"python{version}{sys.abiflags}", f"python{version}", "python3", "python"):
        if os.access(path := os.path.join(sys.exec_prefix, "bin", name), os.X_OK):
            return path
    if named and sys.orig_argv:  # Only an interpreter that has read a command line sets this.
        return named
    raise CannotStart(
        f"this program embeds Python, and there is no interpreter in {sys.exec_prefix}/bin. "
        f"Pass python= with the path of a Python {version}"
    )


def package_is_unchanged() -> bool:
    """If not, a worker would load the new files, and could misread what this process sends."""
    global _checked
    if (stamps := _stamps()) != _checked and _checksums() == _LOADED:
        _checked = stamps
    return stamps == _checked


def _stamps() -> list[int]:
    """An installer changes these. Looking at every file would slow each worker's start."""
    with contextlib.suppress(OSError):
        return [os.stat(f"{PACKAGE}/{name}").st_ctime_ns for name in ("", "__init__.py", "_worker")]
    return []


def _checksums() -> dict[str, int]:
    with contextlib.suppress(OSError):
        inner = [each.path for each in os.scandir(PACKAGE) if each.name[0] == "_" and each.is_dir()]
        paths = [each.path for folder in (PACKAGE, *inner) for each in os.scandir(folder)]
        return {path: _checksum(path) for path in paths if path.endswith(".py")}
    return {}


def _checksum(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        return zlib.crc32(file.read())


_checked, _LOADED = _stamps(), _checksums()
