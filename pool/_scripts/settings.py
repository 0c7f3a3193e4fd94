"""Interpreter-wide settings that change what code computes, and that workers take over.

A worker never imports NumPy for this, and decimal only if its context is not the default.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar

from .._platform.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    import locale
    from typing import Any
else:
    import _locale as locale  # The locale module would import re.

_NUMPY_DEFAULT = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_DECIMAL_DEFAULT = (
    [28, "ROUND_HALF_EVEN", -999999, 999999, 1, 0],
    ["DivisionByZero", "InvalidOperation", "Overflow"],
)
_LOCALE_CATEGORIES = ("LC_COLLATE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME", "LC_MESSAGES")
# Warnings that a task would get only for the worker's own threads, and its copies of modules.
_CAUSED_BY_THE_WORKER = "This process .* is multi-threaded|Module globals is missing a __spec__"

# NumPy's error state belongs to a thread or an async task, so each is given it once.
_numpy_state = _NUMPY_DEFAULT
_has_numpy_state: ContextVar[bool] = ContextVar("glasspool_numpy", default=False)


def capture_settings() -> dict[str, Any]:
    """As plain data. decimal's and NumPy's are those of the calling thread or async task."""
    import warnings

    settings: dict[str, Any] = {"numpy": _numpy_state, "decimal": _DECIMAL_DEFAULT}
    settings["recursion"] = sys.getrecursionlimit()
    settings["locale"] = {
        name: locale.setlocale(getattr(locale, name))
        for name in _LOCALE_CATEGORIES
        if hasattr(locale, name)
    }
    settings["warnings"] = [
        (action, _describe_pattern(message), _full_name(category), _describe_pattern(module), line)
        for action, message, category, module, line in warnings.filters
    ]
    if geterr := getattr(sys.modules.get("numpy"), "geterr", None):
        settings["numpy"] = geterr()
    if getcontext := getattr(sys.modules.get("decimal"), "getcontext", None):
        context = getcontext()
        traps = sorted(trap.__name__ for trap, on in context.traps.items() if on)
        settings["decimal"] = [getattr(context, name) for name in _DECIMAL_FIELDS], traps
    return settings


def apply_settings(settings: dict[str, Any]) -> None:
    global _numpy_state
    import warnings

    sys.setrecursionlimit(settings["recursion"])
    for name, value in settings["locale"].items():
        locale.setlocale(getattr(locale, name), value)
    if "warnings" in settings:
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (action, _pattern(message), _category(category), _pattern(module), line)
            for action, message, category, module, line in settings["warnings"]
        ]
    if sys.version_info >= (3, 12):
        ignore = "ignore", _Pattern(_CAUSED_BY_THE_WORKER, 0), DeprecationWarning, None, 0
        warnings.filters.insert(0, ignore)  # type: ignore[attr-defined]
    _numpy_state = settings["numpy"]
    after_import("numpy", _set_numpy_state)
    if settings["decimal"] != _DECIMAL_DEFAULT or "decimal" in sys.modules:
        import decimal

        values, traps = settings["decimal"]
        fields = dict(zip(_DECIMAL_FIELDS, values, strict=True))
        decimal.setcontext(decimal.Context(**fields, traps=[getattr(decimal, t) for t in traps]))


def apply_to_this_thread() -> None:
    if _numpy_state != _NUMPY_DEFAULT and "numpy" in sys.modules and not _has_numpy_state.get():
        _set_numpy_state(__import__("numpy"))


def _set_numpy_state(numpy: Any) -> None:
    _has_numpy_state.set(True)
    numpy.seterr(**_numpy_state)


def _describe_pattern(pattern: Any) -> Any:
    return (pattern.pattern, int(pattern.flags)) if hasattr(pattern, "match") else pattern


def _pattern(described: Any) -> Any:
    return _Pattern(*described) if type(described) is tuple else described


class _Pattern:
    """A filter's regular expression, which needs `re` only once there is a warning."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def match(self, text: str) -> object:
        import re

        return re.match(self.pattern, text, self.flags)


def _full_name(cls: Any) -> Any:
    if type(cls) is tuple:
        return tuple(map(_full_name, cls))
    return f"{cls.__module__}.{cls.__qualname__}".replace("__mp_main__", "__main__", 1)


class _ByName(type):
    """A filter's category that matches by name, so that its library need not be imported."""

    def __subclasscheck__(cls, category: type) -> bool:
        return _full_name(cls) in map(_full_name, category.__mro__)


def _category(full_name: Any) -> Any:
    if type(full_name) is tuple:
        return tuple(map(_category, full_name))
    module, _, name = full_name.rpartition(".")
    if module == "builtins" and (built_in := getattr(sys.modules[module], name, None)):
        return built_in
    return _ByName(name, (Warning,), {"__module__": module})
