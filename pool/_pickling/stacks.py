"""Formats a running task's stack, from live frames or from a `faulthandler` dump."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable

from .exceptions import bounded, is_runtime_file

Location = tuple[str, int, str]

_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def own_frames(innermost_first: Iterable[Location]) -> list[Location]:
    """The task's own frames, outermost first: those above the worker's runtime."""
    frames: list[Location] = []
    for location in innermost_first:
        if not is_runtime_file(location[0]):
            frames.append(location)
        elif frames:
            break
    else:
        # It never reached the runtime: a thread of the task's own, or a cut-off dump.
        frames = [frame for frame in frames if frame[0] != "<string>"]
    return frames[::-1]


def format_stack(innermost_first: Iterable[Location]) -> str:
    frames = [traceback.FrameSummary(*location) for location in own_frames(innermost_first)]
    return bounded("".join(traceback.StackSummary.from_list(frames).format()))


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
