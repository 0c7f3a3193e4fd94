"""Reads the stacks of running tasks from the helper thread."""

from __future__ import annotations

import sys
from _thread import allocate_lock, get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from types import FrameType
    from typing import Any

    from .._in_worker import RunningTask

    Stacks = dict[int, list[tuple[str, int, str]]]

_SPARE_TOOL_IDS = 4, 3  # Those that `sys.monitoring` gives to no kind of tool.
_MAX_HOLD = 1.0
_RESUME = (lambda: None).__code__.co_code[0]  # The instruction that begins a function.


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


def stacks_of(
    tasks: Iterable[RunningTask],
    skip_just_entered: bool = False,
    seen: dict[int, FrameType] | None = None,
) -> Stacks:
    """Locations, innermost first. The pool formats them, since an import here could be slow.

    After a long operator, such as `**`, a thread gives up the GIL only as it enters the next
    function. `skip_just_entered` leaves that function out, since it has not run yet.
    `seen` is an earlier result of `sys._current_frames`, to use instead of the present one.
    """

    def read() -> Stacks:
        tops = seen or sys._current_frames()
        tops.pop(get_ident(), None)  # This frame, which would otherwise be in a cycle with `tops`.
        return {
            task.id: _locations(task, tops.get(task.thread), skip_just_entered) for task in tasks
        }

    if has_gil():
        return read()
    with thread_holder:
        return thread_holder.hold_for(read)


class _ThreadHolder:
    """With no GIL, reading the frames of a thread that runs on can crash (CPython issue 152355).

    So every other thread is made to wait before its next instruction. One that is in C code
    changes no frame until then.

    A `with` block keeps the callbacks registered. Registering waits for C code to return and
    then lets its thread run on, so a profile that registered for each sample would miss that code.
    """

    def __init__(self) -> None:
        self._lock = allocate_lock()  # Two readers would hold up each other.
        self._gate = allocate_lock()
        self._monitoring: Any = getattr(sys, "monitoring", None)  # Not in Python 3.11.
        self._tool: int | None = None
        self._users = self._reader = 0

    def __enter__(self) -> None:
        monitoring = self._monitoring
        with self._lock:
            self._users += 1
            if self._tool is None and not has_gil():
                self._tool = next((t for t in _SPARE_TOOL_IDS if not monitoring.get_tool(t)), None)
                if self._tool is not None:
                    monitoring.use_tool_id(self._tool, "glasspool")
                    for event in self._events():
                        monitoring.register_callback(self._tool, event, self._hold)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._tool is not None:
                self._monitoring.free_tool_id(self._tool)
                self._tool = None

    def hold_for(self, read: Callable[[], Stacks]) -> Stacks:
        if self._tool is None:
            return {}
        with self._lock, self._gate:
            self._reader = get_ident()
            try:
                self._monitoring.set_events(self._tool, sum(self._events()))
                return read()
            finally:
                self._monitoring.set_events(self._tool, 0)

    def _events(self) -> tuple[int, int]:
        return self._monitoring.events.INSTRUCTION, self._monitoring.events.RAISE

    def _hold(self, *_: object) -> None:
        if get_ident() != self._reader and self._gate.acquire(timeout=_MAX_HOLD):
            self._gate.release()


thread_holder = _ThreadHolder()


def _locations(
    task: RunningTask, top: FrameType | None, skip_just_entered: bool
) -> list[tuple[str, int, str]]:
    coroutine = task.coroutine
    if coroutine is not None and not coroutine.cr_running:
        frames = list(_awaited(coroutine))[::-1]
    else:
        frames = list(_callers(top))
        if skip_just_entered and top and top.f_code.co_code[top.f_lasti] == _RESUME:
            del frames[0]
    return [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames[:200]]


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
