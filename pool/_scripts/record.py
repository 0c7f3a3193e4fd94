"""What the pool sends a worker for each object of the script, and what it says if it cannot."""

from __future__ import annotations

from .._errors import SerializationError, safe_str

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The token of a namespace, then the keys that lead from its top level to an object.
    TopLevelPath = tuple[Any, ...]
    # A token, or a tuple around a number or a string. None stands for no value.
    Member = int | tuple[object] | None

MAIN = 1  # The token of the script's namespace.
CACHE_GENERATION = "cache generation"  # As a member: a change of it empties an `lru_cache`.


class Record:
    """One version of an object. Fields that do not apply keep their defaults."""

    make: bytes | None = None  # A pickle of a callable and its arguments, which give the object.
    error: str | None = None  # Why there is no `make`.
    contents: bytes | None = None  # A pickle of all that a dict, list, set or instance holds.
    members: dict[Any, Member] | None = None  # The parts of a function or class, one by one.
    # Where the worker's own run of the top level may have left the same object, and its kind.
    path: TopLevelPath | None = None
    kind = ""
    prefer_own = False  # Use that object even if it differs, and bring it up to date.
    digest: bytes | None = None  # If that object has this fingerprint, it is up to date.
    digest_tokens: list[int] | None = None

    def __init__(self, token: int, **fields: Any) -> None:
        self.token = token
        vars(self).update(fields)


def failure_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {safe_str(error).rstrip('.')}"


def cannot_cross(what: str, reason: str) -> SerializationError:
    return SerializationError(
        f"The task's global {what} cannot cross to a worker: {reason}. Let each worker make its "
        "own: in the pool's initializer, in an imported module, or once at the top of a script "
        'that uses the pool under `if __name__ == "__main__":`.',
        part="callable",
    )
