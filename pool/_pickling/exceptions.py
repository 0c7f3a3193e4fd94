"""Carries a task's exception to the caller, with its type, attributes, chain and traceback."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

from .._errors import PoolError, RemoteError, safe_str
from .reducers import Reducers

MAX_STACK = 32_000
_MAX_FRAMES = 200
_RUNTIME = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_worker", "")

# First line, last line, first column and end column, as in a code object's co_positions().
Position = tuple[int, int, int | None, int | None]
# File, module, function, the function's first line, and the position that was running.
Frames = list[tuple[str, str | None, str, int, Position]]


class Report(NamedTuple):
    """An exception as it crosses. `pickles` are ways to rebuild it, the most faithful first."""

    type_name: str
    message: str
    stack: str
    frames: Frames
    pickles: list[bytes]

    def rebuild(self) -> BaseException:
        error: BaseException = RemoteError(self.type_name, self.message, self.stack)
        for data in self.pickles:
            with contextlib.suppress(Exception):
                if isinstance(candidate := pickle.loads(data), BaseException):
                    error = candidate
                    break
        BaseException.with_traceback(error, _traceback(self.frames))
        return error


class _Pickler(pickle.Pickler):
    def __init__(self, reducers: Reducers, chains: bool) -> None:
        self.file, self._reducers, self._chains = io.BytesIO(), reducers, chains
        super().__init__(self.file, 5)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            return reduce_exception(obj, self._chains)
        return self._reducers.reduce(obj)


def report_error(error: BaseException, reducers: Reducers, *, from_task: bool = True) -> Report:
    pickles = []
    if not (from_task and _is_control_flow(error)):
        chained = error.__cause__ or error.__context__ or isinstance(error, BaseExceptionGroup)
        for chains in (True, False) if chained else (True,):
            with contextlib.suppress(Exception):
                (pickler := _Pickler(reducers, chains)).dump(error)
                pickles.append(pickler.file.getvalue())
    return Report(
        type(error).__name__, safe_str(error), format_error(error), _frames(error), pickles
    )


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
    entry = error.__traceback__
    while entry and is_runtime_file(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    try:
        return bounded("".join(traceback.format_exception(type(error), error, entry)))
    except Exception:
        return f"{type(error).__name__}: {safe_str(error)}\n"


def bounded(stack: str) -> str:
    if len(stack) > MAX_STACK:
        stack = f"{stack[: MAX_STACK // 2]}\n[...]\n{stack[-MAX_STACK // 2 :]}"
    return stack.encode(errors="backslashreplace").decode()


def _frames(error: BaseException) -> Frames:
    entries = []
    entry = error.__traceback__
    while entry:
        if not is_runtime_file(entry.tb_frame.f_code.co_filename):
            entries.append(entry)
        entry = entry.tb_next
    frames: Frames = []
    for entry in entries[-_MAX_FRAMES:]:
        code, name = entry.tb_frame.f_code, entry.tb_frame.f_globals.get("__name__")
        module = name if type(name) is str else None
        frames.append(
            (code.co_filename, module, code.co_name, code.co_firstlineno, _position(entry))
        )
    return frames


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
    for filename, module, name, first_line, position in reversed(frames):
        code = _stand_in.__code__.replace(
            co_filename=filename,
            co_name=name,
            co_qualname=name,
            co_firstlineno=first_line,
            co_linetable=_location_table(first_line, position),
        )
        # A generator's frame has no caller, so it keeps none of this thread's variables alive.
        frame = FunctionType(code, {"__name__": module} if module else {})().gi_frame
        # The offset must be that of a real instruction: IPython searches for it without end.
        entry = TracebackType(entry, frame, 0, position[0])
    return entry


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
    cls = type(error)
    links = (error.__cause__, error.__context__) if chains else (None, None)
    state = {"__cause__": links[0], "__context__": links[1]}
    extras = (state, error.__suppress_context__, _frames(error))
    base: Any = next(c for c in cls.__mro__ if c.__module__ == "builtins")
    owners = [c for c in cls.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(c).keys()]
    if owners[0].__module__ != "builtins" or not _is_python_subclass(cls, base):
        parts: Any = error.__reduce_ex__(5)
        own_state = parts[2] if len(parts) > 2 else None
        return parts[0], parts[1], (own_state, {}, extras), None, None, _restore
    _, args, *rest = base.__reduce__(error)
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, list(error.exceptions))
    slots = {
        name: getattr(error, name)
        for owner in cls.__mro__
        if owner.__module__ != "builtins"
        for name, member in vars(owner).items()
        if isinstance(member, MemberDescriptorType) and hasattr(error, name)
    }
    own_state = rest[0] if rest else None
    if isinstance(error, AttributeError) and own_state:
        own_state = {name: value for name, value in own_state.items() if name != "obj"}
    fields = {**(own_state or {}), **slots, "args": error.args}
    return _create, (cls, base, args), (None, fields, extras), None, None, _restore


def _is_python_subclass(cls: type[BaseException], base: Any) -> bool:
    """False for an extension type with a layout of its own, which only it can construct."""
    try:
        base.__new__(cls, *(("", [Exception()]) if issubclass(cls, BaseExceptionGroup) else ()))
    except TypeError:
        return False
    return True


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
        # Not setattr: the class may be frozen, or expose the name as a read-only property.
        with contextlib.suppress(AttributeError):
            object.__setattr__(error, name, value)
    BaseException.with_traceback(error, _traceback(frames))
