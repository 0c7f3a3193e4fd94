"""In a worker, the globals of modules that arrive by value, such as the parent's `__main__`."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Key = tuple[str, str]

_namespaces: dict[str, dict[str, Any]] = {}

# What the initializer set, as (module or class token, name). Calls leave these alone.
pinned: set[Key] = set()


def namespace_of(module: str) -> dict[str, Any]:
    return _namespaces.setdefault(module, vars(sys.modules[module]) if module == "__main__" else {})


def unpinned(owner: str, values: dict[str, Any], pins: set[Key] = pinned) -> dict[str, Any]:
    return {name: value for name, value in values.items() if (owner, name) not in pins}


def watch_globals(initializer: object) -> Callable[[], None]:
    """Call before the initializer runs. The result, called after, pins what it changed."""
    if not _namespaces:
        return lambda: None
    before = {key: (value, _content(value)) for key, value in _variables().items()}

    def is_changed(key: Key, value: object) -> bool:
        if key not in before or before[key][0] is not value:
            return True
        content = before[key][1]
        return content is not None and _content(value, most=content[0]) != content

    def pin() -> None:
        pinned.update(key for key, value in _variables().items() if is_changed(key, value))
        pinned.update(_assigned_by(initializer))

    return pin


def _variables() -> dict[Key, object]:
    from ._by_value import borrowed

    owners = {**_namespaces, **{token: vars(cls) for cls, token in borrowed.items()}}
    return {
        (owner, name): value
        for owner, variables in owners.items()
        for name, value in list(variables.items())
        if not name.startswith("__")
    }


def _content(value: object, most: float = float("inf")) -> tuple[int, bytes] | None:
    """Size and digest, which show a change made in place, as by `state["model"] = load()`.

    It gives up past `most` bytes, so a model that was just loaded is not read through.
    """
    import hashlib
    import types

    import cloudpickle

    digest, size = hashlib.blake2b(), 0

    def write(data: bytes) -> None:
        nonlocal size
        size += memoryview(data).nbytes
        if size > most:
            raise OverflowError
        digest.update(data)

    code = (type, types.FunctionType, types.ModuleType)

    class Reader(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> int | None:
            return id(obj) if isinstance(obj, code) else None

    try:
        Reader(types.SimpleNamespace(write=write)).dump(value)
    except Exception:
        return None
    return size, digest.digest()


def _assigned_by(fn: Any) -> set[Key]:
    """Catches `global count; count = 0`, where the new value is the parent's too."""
    import dis
    import functools
    import inspect

    fn = inspect.unwrap(fn.func if isinstance(fn, functools.partial) else fn)
    if not hasattr(fn, "__globals__"):
        return set()
    module = fn.__globals__.get("__name__")
    return {(module, op.argval) for op in dis.get_instructions(fn) if op.opname == "STORE_GLOBAL"}
