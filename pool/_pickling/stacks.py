"""Formats a running task's stack, from live frames or from a `faulthandler` dump."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable

from .exceptions import bounded, is_runtime_file

Location = tuple[str, int, str]

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def format_stack(innermost_first: Iterable[Location]) -> str:
    """Format the task's own frames: those above the worker's runtime."""
    frames: list[traceback.FrameSummary] = []
    for filename, line, name in innermost_first:
        if not is_runtime_file(filename):
            frames.append(traceback.FrameSummary(filename, line, name))
        elif frames:
            break
    else:
        # It never reached the runtime: a thread of the task's own, or a cut-off dump.
        frames = [frame for frame in frames if frame.filename != "<string>"]
    return bounded("".join(traceback.StackSummary.from_list(frames[::-1]).format()))


def format_dump(dump: str) -> str | None:
    """Turn a dump into the stacks of the threads that run tasks' code."""
    stacks = []
    for thread in dump.split("\n\n"):
        frames = [
            (_unescape(file), int(line), _unescape(name))
            for file, line, name in _DUMPED_FRAME.findall(thread)
        ]
        in_runtime = [name for file, _, name in frames if is_runtime_file(file)]
        current = thread.startswith(("Current thread", "Stack ("))
        if not (current or "_execute" in in_runtime) or in_runtime[:1] == ["_serve"]:
            continue
        if frames and not is_runtime_file(frames[0][0]):
            stacks.append(format_stack(frames))
    fatal = re.findall(r"^Fatal Python error: .*\n", dump, re.MULTILINE)
    return bounded("".join(fatal) + "\n".join(stacks)) or None


def _unescape(text: str) -> str:
    return text.encode().decode("unicode_escape", errors="replace")
