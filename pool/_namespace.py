"""In a worker, the globals of modules that arrive by value, such as the parent's `__main__`."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_namespaces: dict[str, dict[str, Any]] = {}

# Globals, as (module, name), that the initializer set. Calls leave these alone.
pinned: set[tuple[str, str]] = set()


def namespace_of(module: str) -> dict[str, Any]:
    return _namespaces.setdefault(module, vars(sys.modules[module]) if module == "__main__" else {})


def watch_globals(initializer: object) -> Callable[[], None]:
    """Call before the initializer runs. The result, called after, pins what it changed."""
    if not _namespaces:
        return lambda: None
    before = _snapshot()

    def pin() -> None:
        for key, (value, content) in _snapshot().items():
            if key not in before or before[key][0] is not value or before[key][1] != content:
                pinned.add(key)
        pinned.update(_assigned_by(initializer))

    return pin


def _snapshot() -> dict[tuple[str, str], tuple[object, bytes | None]]:
    return {
        (module, name): (value, _digest(value))
        for module, namespace in _namespaces.items()
        for name, value in list(namespace.items())
        if not name.startswith("__")
    }


def _digest(value: object) -> bytes | None:
    """Shows a change made in place, as by `state["model"] = load()`."""
    import hashlib
    import types

    import cloudpickle

    if isinstance(value, types.FunctionType | types.ModuleType):
        return b""
    digest = hashlib.blake2b()
    if isinstance(value, type):
        # Its methods would bring in every global that they use.
        value = {name: id(member) for name, member in vars(value).items() if name[:2] != "__"}
    try:
        pickler = cloudpickle.Pickler(types.SimpleNamespace(write=digest.update))
        pickler.persistent_id = lambda obj: (
            id(obj) if isinstance(obj, type | types.FunctionType) else None
        )
        pickler.dump(value)
    except Exception:
        return None
    return digest.digest()


def _assigned_by(fn: Any) -> set[tuple[str, str]]:
    """Catches `global count; count = 0`, where the new value is the parent's too."""
    import dis

    if not hasattr(fn, "__globals__"):
        return set()
    module = fn.__globals__.get("__name__")
    return {(module, op.argval) for op in dis.get_instructions(fn) if op.opname == "STORE_GLOBAL"}
