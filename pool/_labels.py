"""Labels: text that a caller puts on its tasks, such as a tenant or a job."""

from __future__ import annotations

from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from contextlib import AbstractContextManager
    from contextvars import Token
    from typing import Any, NoReturn

MAX_LABELS = 16
MAX_LENGTH = 200
# A task's labels go to its worker among the contexts of hooks, under a key that no module has.
CONTEXT_KEY = ""


class Labels(dict[str, str]):
    """Read-only, since tasks and events share one. It is a dict so that it converts to JSON."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A task's labels cannot be changed. Use dict(labels) to get a copy.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (dict(self),)


NO_LABELS = Labels()  # Not annotated, or an exiting worker would try to empty it.
current_labels: ContextVar[Mapping[str, str]] = ContextVar("glasspool_labels", default=NO_LABELS)


def labels(**values: object) -> AbstractContextManager[None, None]:
    """Label every task that is submitted in a `with` block, to any pool.

    Blocks nest, and an inner value replaces an outer one. Values are turned into text. More than
    16 labels, or a name or value of more than 200 characters, raises `ValueError`.
    """
    added = {}
    for name, value in values.items():
        name = _text(name, "The name of a label")
        added[name] = _text(value, f"The value of the label {name!r}")
    return _Block(added)


def _text(value: object, what: str) -> str:
    text = str(value)
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"{what} has {len(text)} characters, and the limit is {MAX_LENGTH}. Use a short id."
        )
    return str.encode(text, errors="backslashreplace").decode()


class _Block:
    def __init__(self, added: dict[str, str]) -> None:
        self._added = added
        self._token: Token[Mapping[str, str]] | None = None

    def __enter__(self) -> None:
        if self._token is not None:
            raise RuntimeError("This block is already open. Call labels() once for each `with`.")
        merged = Labels({**current_labels.get(), **self._added})
        if len(merged) > MAX_LABELS:
            raise ValueError(
                f"A task can have at most {MAX_LABELS} labels. This block, with those around it, "
                f"has {len(merged)}."
            )
        self._token = current_labels.set(merged)

    def __exit__(self, *_: object) -> None:
        token, self._token = self._token, None
        if token is not None:
            current_labels.reset(token)
