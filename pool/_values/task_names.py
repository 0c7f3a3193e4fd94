"""Names callables for telemetry."""

from __future__ import annotations

from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from functools import partial
    from typing import Any
else:
    from _functools import partial  # Workers import this module, and functools is slow to import.

MAX_NAME = 200


def task_name(fn: Any) -> str:
    """The registered or qualified name, which never holds arguments or an address."""
    if type(fn) is FunctionType:
        name = f"{fn.__module__}.{fn.__qualname__}"
    elif isinstance(fn, str):
        name = str.__str__(fn)
    elif isinstance(fn, partial):
        return task_name(fn.func)
    elif callable(fn):
        named = fn if isinstance(getattr(fn, "__qualname__", None), str) else type(fn)
        module = getattr(named, "__module__", None)
        name = f"{module}.{named.__qualname__}" if module else named.__qualname__
    else:
        raise TypeError(
            f"A task is a callable or a registered name, not {type(fn).__name__}. "
            "Pass the function and then its arguments, without calling it."
        )
    if not name.isascii():
        name = name.encode(errors="backslashreplace").decode()
    return name[:MAX_NAME]


def name_in_parent(fn: Any, parent_main: str) -> str:
    """In a worker, the name that the parent has for a task."""
    name = task_name(fn)
    if name.startswith("__mp_main__."):  # A worker runs the parent's script under this name.
        return name.replace("__mp_main__", parent_main, 1)
    return name
