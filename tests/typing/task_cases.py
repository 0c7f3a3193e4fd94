"""Typed tasks for the other cases, and what a task itself can call."""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from glasspool import SharedBuffer, cancelled, move, register


@register
def ocr(image: bytes, dpi: int = 300) -> str:
    return f"{len(image)} bytes at {dpi}"


@register("length")
async def measure(text: str) -> int:
    return len(text)


def pages(count: int) -> Iterator[bytes]:
    yield bytes(count)


async def words(text: str) -> AsyncIterator[str]:
    yield text


async def register_keeps_the_signature() -> None:
    assert_type(ocr(b"", dpi=1), str)
    assert_type(await measure(""), int)
    ocr("text")  # type: ignore[arg-type]
    assert_type(cancelled(), bool)


def buffers() -> None:
    assert_type(move(SharedBuffer(1)).view, memoryview)
    move(b"")  # type: ignore[arg-type]
