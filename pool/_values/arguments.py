"""Checks the numbers that callers pass, with errors that name the option."""

from __future__ import annotations

import enum
import operator
from typing import Any, Final

from .timing import NEVER


class Default(enum.Enum):
    """Stands for the pool's own `timeout`, since None means no limit."""

    TIMEOUT = enum.auto()

    def __repr__(self) -> str:
        return "<the pool's timeout>"


DEFAULT: Final = Default.TIMEOUT
Timeout = float | Default | None


def seconds(option: str, value: object, *, zero: bool = False) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{option} must be a number of seconds, not {value!r}")
    number = float(value)
    if not (number > 0 or (zero and number == 0)):
        raise ValueError(f"{option} must be {'0 or more' if zero else 'above 0'}, not {value!r}")
    return number


def finite_seconds(option: str, value: object) -> float:
    if (number := seconds(option, value)) == NEVER:
        raise ValueError(f"{option} must be finite, not {value!r}")
    return number


def time_limit(option: str, value: object, *, zero: bool = False) -> float:
    return NEVER if value is None else seconds(option, value, zero=zero)


def whole(option: str, value: Any, least: float = -NEVER, most: float = NEVER) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{option} must be a whole number, not {value!r}")
    if not least <= value <= most:
        bound = f"at least {least}" if value < least else f"at most {most}"
        raise ValueError(f"{option} must be {bound}, not {value!r}")
    return operator.index(value)
