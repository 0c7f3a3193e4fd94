"""Which modules a worker can import, and which of a namespace's values came from an import."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import linecache
import os
import sys
import warnings
from types import CodeType, ModuleType
from typing import Any

from .._pickling.names import MAIN_NAMES, has_a_name
from .bytecode import imports_in, set_up_names


class Modules:
    def __init__(self, by_value: set[str]) -> None:
        self._by_value = by_value  # The packages that the program wants to cross by value.
        self._importable = dict.fromkeys(MAIN_NAMES, False)

    def is_importable(self, name: Any) -> bool:
        if (known := self._importable.get(name)) is None:
            if (module := sys.modules.get(name)) is None:
                return False
            chosen = any(f"{name}.".startswith(f"{package}.") for package in self._by_value)
            known = self._importable[name] = not chosen and _can_be_found(name, module)
        return known

    def by_reference(self, obj: Any) -> bool:
        """Whether a worker gets this function or class by importing its name."""
        return self.is_importable(getattr(obj, "__module__", None)) and has_a_name(obj)


def is_standard(module: object) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names


def _can_be_found(name: str, module: ModuleType) -> bool:
    """Whether a fresh interpreter's `import` would give this module.

    It would not for one loaded from a file by hand, as pytest's importlib mode does.
    """
    file = getattr(module, "__file__", None)
    built_in = file is None and getattr(module, "__spec__", None) is not None
    if built_in or is_standard(name):
        return True
    path, prefix, spec = None, "", None
    for part in name.split("."):
        specs = (
            finder.find_spec(prefix + part, path)
            for finder in sys.meta_path
            if hasattr(finder, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None:
            # A package may make submodules of its own, when it is imported.
            return getattr(sys.modules.get(prefix[:-1]), "__file__", None) is not None
        path, prefix = list(spec.submodule_search_locations or ()), f"{prefix}{part}."
    if file and spec and spec.has_location and module.__name__ == name:
        return os.path.realpath(str(file)) == os.path.realpath(str(spec.origin))
    return True


def submodules(module: ModuleType, attributes: set[str]) -> list[str]:
    """Those that code reaches as `package.module`, which importing the package may not load."""
    found = []
    for name in attributes:
        full = f"{module.__name__}.{name}"
        if any(f"{lazy}.".startswith(f"{full}.") for lazy in [*getattr(sys, "lazy_modules", ())]):
            with contextlib.suppress(ImportError):
                getattr(module, name, None)  # Carries out `lazy import package.module`.
        if (inner := sys.modules.get(full)) is not None and inner.__name__ == full:
            found += [full, *submodules(inner, attributes)]
    return sorted(found)


def compile_quietly(text: str, file: str) -> CodeType | None:
    """The program has had any warnings about this code already."""
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError, ValueError):
        code: CodeType = compile(text, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        return code
    return None


class Source:
    """What the code behind a namespace says of it: a script, a module, or a notebook's cells."""

    def __init__(self, namespace: dict[str, Any], code: CodeType | None) -> None:
        self.set_up_names: set[str] = set()
        self._namespace = namespace
        self._imports: list[tuple[str, str, str]] = []
        self._cells_read = 0
        if code is None and isinstance(file := namespace.get("__file__"), str):
            code = compile_quietly("".join(linecache.getlines(file)), file)
        self._read(code)

    def _read(self, code: CodeType | None) -> None:
        if code is not None:
            self._imports += imports_in(code)
            self.set_up_names |= set_up_names(code)

    def read_new_cells(self) -> None:
        cells = self._namespace.get("_ih", ())  # IPython's history.
        while self._cells_read < len(cells):
            self._read(compile_quietly(cells[self._cells_read], "<cell>"))
            self._cells_read += 1

    def imported(self, values: dict[str, Any]) -> dict[int, tuple[str, str]]:
        """The module and attribute of each value that is still what its import gave, by id."""
        self.read_new_cells()
        found = {}
        for name, module, attribute in self._imports:
            with contextlib.suppress(ImportError, KeyError):
                module = importlib.util.resolve_name(module, self._namespace.get("__package__"))
                theirs = vars(sys.modules[module])
                pairs = [(n, n) for n in list(theirs)] if name == "*" else [(name, attribute)]
                for here, there in pairs:
                    if here in values and there in theirs and values[here] is theirs[there]:
                        found[id(values[here])] = module, there
        return found
