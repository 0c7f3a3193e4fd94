"""Where a function or class comes from, and whether its name leads to it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAIN_NAMES = ("__main__", "__mp_main__")


def has_a_name(obj: Any) -> bool:
    """Whether plain pickle can refer to this function or class."""
    found: Any = sys.modules.get(obj.__module__)
    for name in getattr(obj, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, name, None)
    return found is obj


def is_installed(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    standard = os.path.join(os.path.dirname(getattr(os, "__file__", "?")), "")
    return file.startswith(standard) or f"-packages{os.sep}" in file
