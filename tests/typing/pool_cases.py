from functools import partial
from typing import TYPE_CHECKING, Any, assert_type

from task_cases import measure, pages, words

from glasspool import Pool, PoolStats, TaskTimeoutError

if TYPE_CHECKING:
    from task_cases import ocr
else:
    ocr = "ocr"

pool = Pool("task_cases", size="auto", timeout=5, max_queue=None, backoff=lambda n: n / 10)
Pool(size="many")  # type: ignore[arg-type]
Pool(timeout="5")  # type: ignore[arg-type]
Pool(workers=2)  # type: ignore[call-arg]


async def run() -> None:
    assert_type(await pool.run(ocr, b""), str)
    assert_type(await pool.run(ocr, b"", 150, timeout=None, priority=1), str)
    assert_type(await pool.run(partial(ocr, dpi=150), b""), str)
    assert_type(await pool.run(measure, "text"), int)
    assert_type(await pool.run("ocr", b""), Any)
    await pool.run(ocr, "text")  # type: ignore[arg-type]
    await pool.run(ocr)  # type: ignore[arg-type, call-arg]
    await pool.run(ocr, b"", 1, 2)  # type: ignore[arg-type, call-arg]
    await pool.run(measure, 1)  # type: ignore[arg-type]
    await pool.run(ocr, b"", dpi=1)  # type: ignore[call-overload]
    await pool.run(ocr, b"", timeout="1")  # type: ignore[call-overload]
    (await pool.run(ocr, b"")).decode()  # type: ignore[attr-defined]
    (await pool.run(measure, "")).upper()  # type: ignore[attr-defined]


async def batches(keep_going: bool) -> None:
    assert_type(await pool.map(ocr, [b""], chunksize=2, progress=print), list[str])
    assert_type(await pool.map(measure, words("")), list[int])
    assert_type(await pool.map(ocr, [b""], return_exceptions=True), list[str | Exception])
    assert_type(await pool.map(measure, [""], return_exceptions=keep_going), list[int | Exception])
    by_name = await pool.map("ocr", [b""])
    assert_type(by_name, list[Any])
    await pool.map(ocr, [1])  # type: ignore[arg-type]
    async with pool.imap(ocr, pages(1), ordered=False) as texts:
        assert_type(await anext(texts), str)
    async with pool.imap(measure, [""], return_exceptions=True) as lengths:
        assert_type(await anext(lengths), int | Exception)
    async with pool.imap("ocr", [b""]) as results:
        assert_type(await anext(results), Any)
    pool.imap(measure, pages(1))  # type: ignore[arg-type]


async def streams() -> None:
    async with pool.stream(pages, 3) as items:
        assert_type(await anext(items), bytes)
    async with pool.stream(words, "") as texts:
        assert_type(await anext(texts), str)
    pool.stream(pages, "3")  # type: ignore[arg-type]
    pool.stream(measure, "")  # type: ignore[arg-type]


async def inspecting(error: TaskTimeoutError) -> None:
    async with pool as entered:
        assert_type(entered.stats(), PoolStats)
        assert_type(await entered.stacks(), dict[int, str])
    pool.stats().busy = 0  # type: ignore[misc]
    assert_type(error.stack, str | None)


async def control() -> None:
    assert_type(await pool.broadcast(ocr, b"", timeout=1), dict[int, str])
    assert_type(await pool.broadcast(measure, ""), dict[int, int])
    assert_type(await pool.broadcast("ocr", b""), dict[int, Any])
    await pool.broadcast(ocr, "text")  # type: ignore[arg-type]
    await pool.restart(initargs=["model"])
    await pool.restart(["model"])  # type: ignore[call-arg]
    await pool.resize(4, min_size=1)
    await pool.resize("4")  # type: ignore[arg-type]
    Pool(env=lambda index: {"DEVICE": str(index + 1)})
    Pool(env=lambda index: {"DEVICE": 1})  # type: ignore[arg-type]
