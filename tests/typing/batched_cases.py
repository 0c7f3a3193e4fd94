from typing import Any, assert_type

from glasspool import Batched, BlockingBatched, Executor, Pool


def embed(texts: list[str]) -> list[list[float]]:
    return [[len(text)] for text in texts]


async def count(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]


def parse(texts: list[str]) -> list[int | ValueError]:
    return [int(text) if text.isdigit() else ValueError(text) for text in texts]


def one(text: str) -> int:
    return len(text)


async def on_a_pool(pool: Pool) -> None:
    embed_one = pool.batched(embed, max_size=8, max_wait=0.01, timeout=1)
    assert_type(embed_one, Batched[str, list[float]])
    assert_type(await embed_one("text", priority=1), list[float])
    assert_type(await pool.batched(count)("text"), int)
    assert_type(await pool.batched(parse)("1"), int)
    by_name = pool.batched("embed")
    assert_type(await by_name(b""), Any)
    await embed_one(["text"])  # type: ignore[arg-type]
    pool.batched(one)  # type: ignore[arg-type]
    Pool(fair_by=["tenant"])  # type: ignore[arg-type]


executor = Executor(fair_by="tenant")
assert_type(executor.batched(embed), BlockingBatched[str, list[float]])
assert_type(executor.batched(count)("text"), int)
executor.batched(embed)(1)  # type: ignore[arg-type]
