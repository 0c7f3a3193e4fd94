"""Exports that are imported on first use, and that print under their public names."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")


def public(definition: T) -> T:
    """Make a class or function print, and pickle, as a member of the package that exports it."""
    definition.__module__ = definition.__module__.partition("._")[0]
    return definition


def lazy_exports(
    package: dict[str, Any], modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, given the names that each module provides."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        module = __import__(homes[name], package, None, [name], 1)
        package[name] = module if homes[name] == name else getattr(module, name)
        return package[name]

    return get, lambda: sorted({*package, *homes})
