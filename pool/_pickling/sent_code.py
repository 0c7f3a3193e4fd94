"""Classes and functions that this process has sent to workers, so that results can name them."""

from __future__ import annotations

import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

by_token: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def original_of(token: int, name: str) -> Any:
    if (obj := by_token.get(token)) is None:
        raise LookupError(f"{name} has been redefined or deleted since it was sent")
    return obj
