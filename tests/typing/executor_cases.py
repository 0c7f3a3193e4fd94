import concurrent.futures
from collections.abc import Iterator
from typing import Any, assert_type

from task_cases import measure, ocr

from glasspool import Executor, TaskFuture

executor = Executor(2, timeout=5)
standard: concurrent.futures.Executor = executor
Executor("2")  # type: ignore[arg-type]
Executor(workers=2)  # type: ignore[call-arg]

assert_type(executor.submit(ocr, b"", dpi=1), TaskFuture[str])
assert_type(executor.submit(measure, ""), TaskFuture[int])
assert_type(executor.submit("ocr", b""), TaskFuture[Any])
executor.submit(ocr, "text")  # type: ignore[call-overload]
executor.submit(ocr, b"", colour=True)  # type: ignore[arg-type, call-arg]
executor.submit(ocr, b"").result().decode()  # type: ignore[attr-defined]

assert_type(executor.run(ocr, b"", timeout=1, priority=1), str)
assert_type(executor.run(measure, ""), int)
executor.run(ocr, "text")  # type: ignore[arg-type]

assert_type(executor.map(ocr, [b""], chunksize=2), Iterator[str])
assert_type(executor.map(measure, [""]), Iterator[int])
by_name = executor.map("ocr", [b""])
assert_type(by_name, Iterator[Any])

executor.on("worker:crash", lambda event: event.cause)
executor.on("worker:crash", lambda event: event.outcome)  # type: ignore[call-overload]

assert_type(executor.broadcast(ocr, b"", timeout=1), dict[int, str])
assert_type(executor.broadcast(measure, ""), dict[int, int])
executor.broadcast(ocr, "text")  # type: ignore[arg-type]
executor.restart(initargs=["model"])
executor.resize("4")  # type: ignore[arg-type]
Executor(env=lambda index: {"DEVICE": str(index)})
