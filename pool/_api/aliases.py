"""Types in the signatures of `Pool` and `Executor`."""

from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")

Items = Iterable[T] | AsyncIterable[T]
Progress = Callable[[int], object]
BatchFunction = Callable[[list[A]], Iterable[T | Exception]]
AsyncBatchFunction = Callable[[list[A]], Coroutine[Any, Any, Iterable[T | Exception]]]
Environment = Mapping[str, str] | Callable[[int], Mapping[str, str]]
