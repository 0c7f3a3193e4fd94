"""Reads the stacks of running tasks from the helper thread."""

from __future__ import annotations

import sys
from _thread import allocate_lock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FrameType

    from .._in_worker import RunningTask

    Stacks = dict[int, list[tuple[str, int, str]]]

_SPARE_TOOL_IDS = 4, 3  # Those that `sys.monitoring` gives to no kind of tool.
_MAX_HOLD = 1.0
_holding = allocate_lock()  # Two readers would hold up each other.


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def stacks_of(tasks: Iterable[RunningTask], skip_just_entered: bool = False) -> Stacks:
    """Locations, innermost first. The pool formats them, since an import here could be slow.

    After a long operator, such as `**`, a thread gives up the GIL only as it enters the next
    function. `skip_just_entered` leaves that function out, since it has not run yet.
    """

    def read() -> Stacks:
        tops = sys._current_frames()
        tops.pop(get_ident(), None)  # This frame, which would otherwise be in a cycle with `tops`.
        return {
            task.id: _locations(task, tops.get(task.thread), skip_just_entered) for task in tasks
        }

    if has_gil():
        return read()
    with _holding:
        return _with_threads_held(read)


def _with_threads_held(read: Callable[[], Stacks]) -> Stacks:
    """With no GIL, reading the frames of a thread that runs on can crash (CPython issue 152355).

    So every other thread is made to wait before its next instruction. One that is in C code
    changes no frame until then.
    """
    monitoring = getattr(sys, "monitoring")  # noqa: B009  # Not in Python 3.11.
    tool = next((tool for tool in _SPARE_TOOL_IDS if not monitoring.get_tool(tool)), None)
    if tool is None:
        return {}
    reader, gate = get_ident(), allocate_lock()

    def hold(*_: object) -> None:
        if get_ident() != reader and gate.acquire(timeout=_MAX_HOLD):
            gate.release()

    events = monitoring.events.INSTRUCTION, monitoring.events.RAISE
    monitoring.use_tool_id(tool, "glasspool")
    with gate:
        try:
            for event in events:
                monitoring.register_callback(tool, event, hold)
            monitoring.set_events(tool, sum(events))
            return read()
        finally:
            monitoring.set_events(tool, 0)
            monitoring.free_tool_id(tool)


def _locations(
    task: RunningTask, top: FrameType | None, skip_just_entered: bool
) -> list[tuple[str, int, str]]:
    coroutine = task.coroutine
    if coroutine is not None and not coroutine.cr_running:
        frames = list(_awaited(coroutine))[::-1]
    else:
        frames = list(_callers(top))
        if skip_just_entered and top and _is_just_entered(top):
            del frames[0]
    return [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames[:200]]


def _is_just_entered(frame: FrameType) -> bool:
    code = frame.f_code  # A lambda or a comprehension also does its work on its first line.
    return frame.f_lineno == code.co_firstlineno and not code.co_name.startswith("<")


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _awaited(awaitable: object) -> Iterator[FrameType]:
    while awaitable is not None:
        if type(awaitable).__name__ == "async_generator_asend":
            import gc

            # A step of an async generator has no attribute that leads to the generator.
            awaitable = gc.get_referents(awaitable)[0]
        for prefix, inner in ("cr", "cr_await"), ("gi", "gi_yieldfrom"), ("ag", "ag_await"):
            if frame := getattr(awaitable, f"{prefix}_frame", None):
                yield frame
                awaitable = getattr(awaitable, inner)
                break
        else:
            return
