"""In a worker, makes the empty functions and classes that the store then fills."""

from __future__ import annotations

from types import CellType, FunctionType

from .._pickling.makers import imported
from .store import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def make_function(code: Any, place: int | str, names: dict[str, Any], annotations: bytes) -> Any:
    """`place` is the token of its namespace, or the name of its module."""
    module = store.get(place) if isinstance(place, int) else imported(place)
    fn = FunctionType(code, vars(module), None, None, tuple(CellType() for _ in code.co_freevars))
    for name, value in names.items():
        setattr(fn, name, value)
    if annotations:

        def annotate() -> None:
            try:
                fn.__annotations__ = store.load(annotations)
            except Exception:
                return  # The function runs without them.

        # Later, since they may name the class that the function belongs to.
        store.later(annotate)
    return fn


def make_class(
    make: Any, args: Any, related: list[type], registered: list[type], attributes: dict[str, Any]
) -> type:
    """Makes an empty class. The script's own hooks have seen the real one, so they are not run."""
    hooks = [
        (owner, name, vars(owner)[name])
        for owner in related
        if owner in store.reducers.parent_tokens
        for name in (("__new__", "__init__") if issubclass(owner, type) else ("__init_subclass__",))
        if name in vars(owner)
    ]
    for owner, name, _ in hooks:
        type.__delattr__(owner, name)
    try:
        cls = make(*args)
    finally:
        for owner, name, hook in hooks:
            type.__setattr__(owner, name, hook)
    for subclass in registered:
        cls.register(subclass)
    for name, values in attributes.items():
        vars(cls[name]).update(values)
    return cls  # type: ignore[no-any-return]
