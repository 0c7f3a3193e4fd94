"""Finds the program's main script, and decides whether workers may run its top level."""

from __future__ import annotations

import functools
import linecache
import marshal
import os
import sys
import sysconfig
import threading
from types import CodeType, FrameType
from typing import Any

from .._pickling.generators import module_generators, state_digest
from .._pickling.names import is_installed
from .bytecode import assigned_later, guarded_lines, nested_code
from .modules import compile_quietly


class Script:
    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code = code
        self.namespace = namespace
        self.file: str | None = namespace.get("__file__")
        self._guarded = guarded_lines(code)
        # A server's child process has run the top level as workers would.
        self.can_run_again = bool(self._guarded) or namespace["__name__"] == "__mp_main__"

    def note_pool_started(self, line: int) -> None:
        """A worker that ran this line would start a pool of its own."""
        self.can_run_again &= any(line in block for block in self._guarded)

    @functools.cached_property
    def assigned_later(self) -> set[str]:
        return assigned_later(self.code, self._guarded)

    @property
    def is_a_tool(self) -> bool:
        """Whether it is the entry point of an installed program, such as pytest or gunicorn."""
        if self.file is None:
            return False
        file = os.path.abspath(self.file)
        folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable or "")]
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
        real = os.path.dirname(os.path.realpath(file))
        return is_installed(file) or real in map(os.path.realpath, filter(None, folders))

    def for_workers(self) -> tuple[Any, ...]:
        """The arguments of `run_top_level`."""
        module = getattr(self.namespace.get("__spec__"), "name", None)
        return sys.version_info[:2], marshal.dumps(self.code), self.file, module


_found: Script | None = None


def find_script(*, starting_pool: bool = False) -> Script | None:
    """None in a notebook or at the prompt. Call in the thread that starts the pool."""
    global _found
    namespace = vars(sys.modules["__main__"])
    frame = _top_frame(namespace)
    if frame is not None and (_found is None or _found.code is not frame.f_code):
        _found = Script(frame.f_code, namespace)
    elif _found is None and namespace.get("__name__") == "__mp_main__" and "__file__" in namespace:
        _found = _read_again(namespace)
    if _found is None or _found.namespace is not namespace:
        return None
    if frame is not None and starting_pool:
        _found.note_pool_started(frame.f_lineno)
    return _found


def seeds_of_the_script(script: Script | None) -> dict[str, bytes]:
    """Digests of the modules' generators, if the script or notebook may have seeded them.

    Not otherwise, since the forks of a server have equal states that nobody chose.
    """
    if script is None:
        seeds = any("seed(" in cell for cell in vars(sys.modules["__main__"]).get("_ih", ()))
    else:
        seeds = not script.is_a_tool and any(
            "seed" in code.co_names for code in nested_code(script.code)
        )
    return {name: state_digest(rng) for name, rng in module_generators().items()} if seeds else {}


def _top_frame(namespace: dict[str, Any]) -> FrameType | None:
    """The frame that runs the script. Its code, unlike the file, cannot have been edited."""
    main = threading.main_thread()
    here = threading.current_thread() is main
    frame = sys._getframe() if here else sys._current_frames().get(main.ident or 0)
    file = namespace.get("__file__", "<string>" if sys.argv[:1] == ["-c"] else None)
    found = None
    while frame is not None and file is not None:
        code = frame.f_code
        in_file = os.path.basename(code.co_filename) == os.path.basename(file)
        if frame.f_globals is namespace and code.co_name == "<module>" and in_file:
            found = frame
        frame = frame.f_back
    return found


def _read_again(namespace: dict[str, Any]) -> Script | None:
    """In a child of multiprocessing, whose top level has ended and left no frame."""
    file = namespace["__file__"]
    code = compile_quietly("".join(linecache.getlines(file)), file)
    return code and Script(code, namespace)
