"""Carries a task's exception to the caller, with its type, attributes, chain and traceback."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from types import FrameType, FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

from .._errors import PoolError, RemoteError, qualified_name, safe_str
from .reducers import Reducers

MAX_STACK = 32_000
_MAX_FRAMES = 200
_MAX_CACHED = 256
_RUNTIME = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_worker", "")

# First line, last line, first column and end column, as in a code object's co_positions().
Position = tuple[int, int, int | None, int | None]
# File, module, function, the function's first line, and the position that was running.
Frame = tuple[str, str | None, str, int, Position]
Frames = list[Frame]


class Report(NamedTuple):
    """An exception as it crosses. `pickles` are ways to rebuild it, the most faithful first."""

    type_name: str
    message: str
    stack: str
    frames: Frames
    pickles: list[bytes]
    qualified_name: str

    def rebuild(self) -> BaseException:
        for data in self.pickles:
            try:
                if isinstance(error := pickle.loads(data), BaseException):
                    return error
            except Exception:
                continue
        error = RemoteError(self.type_name, self.message, self.stack)
        return error.with_traceback(_traceback(self.frames))


class _Pickler(pickle.Pickler):
    def __init__(self, reducers: Reducers, chains: bool) -> None:
        self.file, self._reducers, self._chains = io.BytesIO(), reducers, chains
        super().__init__(self.file, 5)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            return reduce_exception(obj, self._chains)
        return NotImplemented if obj is _restore or obj is _create else self._reducers.reduce(obj)


def report_error(error: BaseException, reducers: Reducers, *, from_task: bool = True) -> Report:
    pickles = []
    if not (from_task and _is_control_flow(error)):
        for chains in (True, False) if _leads_to_others(error) else (True,):
            with contextlib.suppress(Exception):
                (pickler := _Pickler(reducers, chains)).dump(error)
                pickles.append(pickler.file.getvalue())
    return Report(
        type(error).__name__,
        safe_str(error),
        format_error(error),
        _path_of(error).frames,
        pickles,
        qualified_name(type(error)),
    )


class _Portable:
    def __init__(self, report: Report) -> None:
        self._report = report

    def __reduce__(self) -> Any:
        return Report.rebuild, (self._report,)


def portable(error: BaseException, reducers: Reducers, max_size: int) -> object:
    """A value that unpickles as the exception, or as a `RemoteError` that stands for it."""
    report = report_error(error, reducers, from_task=False)
    pickles = [data for data in report.pickles if len(data) <= max_size]
    return _Portable(report._replace(pickles=pickles))


def _leads_to_others(error: BaseException) -> bool:
    is_chained = error.__cause__ is not None or error.__context__ is not None
    return is_chained or isinstance(error, BaseExceptionGroup)


def _is_control_flow(error: BaseException) -> bool:
    """Whether the caller could take it for its own exit or cancellation, or its pool's error."""
    # Another thread may be half-way through importing it.
    cancelled: Any = getattr(sys.modules.get("concurrent.futures"), "CancelledError", ())
    return not isinstance(error, Exception) or isinstance(
        error, (StopIteration, StopAsyncIteration, PoolError, cancelled)
    )


def is_runtime_file(filename: str) -> bool:
    return filename.startswith(_RUNTIME)


def format_error(error: BaseException) -> str:
    path = _path_of(error)
    try:
        # The hint that follows a NameError depends on the variables of its frame.
        if _leads_to_others(error) or isinstance(error, NameError):
            lines = traceback.format_exception(type(error), error, _first_entry(error))
        else:
            if path.text is None:
                frames = "".join(traceback.format_tb(_first_entry(error)))
                path.text = frames and f"Traceback (most recent call last):\n{frames}"
            lines = [path.text, *traceback.format_exception_only(type(error), error)]
        return bounded("".join(lines))
    except Exception:
        return f"{type(error).__name__}: {safe_str(error)}\n"


def _first_entry(error: BaseException) -> TracebackType | None:
    entry = error.__traceback__
    while entry and is_runtime_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    return entry


def bounded(stack: str) -> str:
    if len(stack) > MAX_STACK:
        stack = f"{stack[: MAX_STACK // 2]}\n[...]\n{stack[-MAX_STACK // 2 :]}"
    return stack.encode(errors="backslashreplace").decode()


class _Path:
    """The instructions that an exception passed through. Many exceptions take the same path."""

    def __init__(self, entries: list[TracebackType]) -> None:
        self._codes = [entry.tb_frame.f_code for entry in entries]  # So that no id is reused.
        own = [e for e in entries if not is_runtime_file(e.tb_frame.f_code.co_filename)]
        self.frames: Frames = [*map(_describe, own[-_MAX_FRAMES:])]
        self.text: str | None = None


_paths: dict[object, _Path] = {}


def _path_of(error: BaseException) -> _Path:
    entries, steps, entry = [], [], error.__traceback__
    while entry:
        entries.append(entry)
        steps.append((id(entry.tb_frame.f_code), entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    if (path := _paths.get(key := tuple(steps))) is None:
        if len(_paths) >= _MAX_CACHED:
            _paths.clear()
        path = _paths[key] = _Path(entries)
    return path


def _describe(entry: TracebackType) -> Frame:
    code, name = entry.tb_frame.f_code, entry.tb_frame.f_globals.get("__name__")
    module = name if type(name) is str else None
    return code.co_filename, module, code.co_name, code.co_firstlineno, _position(entry)


def _position(entry: TracebackType) -> Position:
    code = entry.tb_frame.f_code
    line = max(entry.tb_lineno or code.co_firstlineno, 0)
    if entry.tb_lasti >= 0:
        positions = itertools.islice(code.co_positions(), entry.tb_lasti // 2, None)
        first, last, column, end_column = next(positions, (None,) * 4)
        # A traceback that was built by hand may name another line than its instruction does.
        if first == line and last is not None and last >= line:
            return line, last, column, end_column
    return line, line, None, None


def _stand_in() -> Iterator[None]:
    yield


def _traceback(frames: Frames) -> TracebackType | None:
    """A real traceback of stand-in frames, which prints and reports like a local one."""
    entry = None
    for frame in reversed(frames):
        # The offset must be that of a real instruction: IPython searches for it without end.
        entry = TracebackType(entry, _stand_in_frame(*frame), 0, frame[-1][0])
    return entry


@functools.lru_cache(_MAX_CACHED)
def _stand_in_frame(
    filename: str, module: str | None, name: str, first_line: int, position: Position
) -> FrameType:
    code = _stand_in.__code__.replace(
        co_filename=filename,
        co_name=name,
        co_qualname=name,
        co_firstlineno=first_line,
        co_linetable=_location_table(first_line, position),
    )
    # A generator's frame has no caller, so it keeps none of this thread's variables alive.
    frame: FrameType = FunctionType(code, {"__name__": module} if module else {})().gi_frame
    return frame


def _location_table(first_line: int, position: Position) -> bytes:
    """A `co_linetable` that puts every instruction of `_stand_in` at this position.

    Some tools read the line from the traceback, some from the frame and some from the instruction,
    so all must agree. CPython describes the format in InternalDocs/code_objects.md.
    """
    line, last_line, *columns = position
    long_form = b"\xf0"  # Starts an entry that covers one instruction and has all four numbers.
    extent = _varint(last_line - line) + b"".join(
        _varint(0 if column is None else column + 1) for column in columns
    )
    step = line - first_line  # Each entry's line is relative to the one before; bit 0 is the sign.
    first = long_form + _varint(abs(step) << 1 | (step < 0)) + extent
    return first + (long_form + _varint(0) + extent) * (len(_stand_in.__code__.co_code) // 2 - 1)


def _varint(number: int) -> bytes:
    """Six bits to a byte, lowest first. Bit 6 says that another byte follows."""
    return bytes([number]) if number < 64 else bytes([64 | number & 63]) + _varint(number >> 6)


def reduce_exception(error: BaseException, chains: bool) -> Any:
    """Pickle would call the class with `args`, which breaks most custom constructors."""
    cls: Any = type(error)
    links = (error.__cause__, error.__context__) if chains else (None, None)
    state = {"__cause__": links[0], "__context__": links[1]}
    extras = (state, error.__suppress_context__, _path_of(error).frames)
    base, slot_names = _layout(cls)
    if base is None:
        parts: Any = error.__reduce_ex__(5)
        own_state = parts[2] if len(parts) > 2 else None
        return parts[0], parts[1], (own_state, {}, extras), None, None, _restore
    _, args, *rest = base.__reduce__(error)
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, list(error.exceptions))
    slots = {name: getattr(error, name) for name in slot_names if hasattr(error, name)}
    own_state = rest[0] if rest else None
    if isinstance(error, AttributeError) and own_state:
        own_state = {name: value for name, value in own_state.items() if name != "obj"}
    fields = {**(own_state or {}), **slots, "args": error.args}
    return _create, (cls, base, args), (None, fields, extras), None, None, _restore


@functools.lru_cache(_MAX_CACHED)
def _layout(cls: type[BaseException]) -> tuple[Any, list[str]]:
    """The built-in class that can make an instance, and the names of the slots added to it.

    None if the class has its own way to be pickled.
    """
    owner = next(c for c in cls.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(c).keys())
    if owner.__module__ != "builtins":
        return None, []
    base: Any = next(c for c in cls.__mro__ if c.__module__ == "builtins")
    try:
        base.__new__(cls, *(("", [Exception()]) if issubclass(cls, BaseExceptionGroup) else ()))
    except TypeError:
        return None, []  # An extension type with a layout of its own, which only it can construct.
    return base, [
        name
        for owner in cls.__mro__
        if owner.__module__ != "builtins"
        for name, member in vars(owner).items()
        if isinstance(member, MemberDescriptorType)
    ]


def _create(cls: type[BaseException], base: Any, args: tuple[Any, ...]) -> BaseException:
    error: BaseException = base.__new__(cls, *args)
    with contextlib.suppress(TypeError):
        base.__init__(error, *args)
    return error


def _restore(error: BaseException, parts: Any) -> None:
    own_state, fields, (links, suppress_context, frames) = parts
    if own_state:
        error.__setstate__(own_state)
    for name, value in {**fields, **links, "__suppress_context__": suppress_context}.items():
        try:
            object.__setattr__(error, name, value)  # The class may be frozen.
        except AttributeError:
            continue  # It is a read-only property.
    BaseException.with_traceback(error, _traceback(frames))
