"""Types in the signatures of `Pool` and `Executor`."""

import os
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from .._launch.launcher import Launcher

A = TypeVar("A")
T = TypeVar("T")

Items = Iterable[T] | AsyncIterable[T]
Progress = Callable[[int], object]
BatchFunction = Callable[[list[A]], Iterable[T | Exception]]
AsyncBatchFunction = Callable[[list[A]], Coroutine[Any, Any, Iterable[T | Exception]]]
Environment = Mapping[str, str] | Callable[[int], Mapping[str, str]]


class PoolOptions(TypedDict, total=False):
    """The options that an `Executor` passes on to its `Pool`."""

    name: str
    size: int | Literal["auto"]
    concurrency: int
    timeout: float | None
    kill_timeout: float
    kill_on_cancel: bool
    max_queue: int | None
    max_queue_wait: float | None
    fair_by: str | None
    max_restarts: int
    backoff: Callable[[int], float]
    start_timeout: float | None
    env: Environment | None
    python: str | os.PathLike[str] | None
    python_args: Sequence[str] | None
    memory_limit: int | None
    max_tasks_per_worker: int | None
    min_size: int | None
    idle_timeout: float
    launcher: Launcher | None
    import_main: bool
    preload: bool | str | Sequence[str]
