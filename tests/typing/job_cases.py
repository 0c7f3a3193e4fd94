from collections.abc import Mapping
from typing import Any, assert_type

from task_cases import ocr, pages, words

import glasspool
from glasspool import Executor, Pool, Progress, TaskAbortedError, TaskStats

pool, executor = Pool(), Executor()

with glasspool.labels(tenant="acme", job=42):
    future = executor.submit(ocr, b"")
glasspool.labels({"tenant": "acme"})  # type: ignore[call-arg]

assert_type(executor.abort(future.task_id), bool)
assert_type(pool.tasks(), list[TaskStats])
pool.abort("1")  # type: ignore[arg-type]

task = executor.tasks()[0]
assert_type(task.progress, Progress | None)
task.labels["job"] = "43"  # type: ignore[index]
print(task.state == "done")  # type: ignore[comparison-overlap]
assert_type(TaskAbortedError().task_id, int | None)

with executor.stream(pages, 3) as items:
    assert_type(next(items), bytes)
with executor.stream(words, "") as texts:
    assert_type(next(texts), str)
with executor.stream("pages", 3) as unknown:
    assert_type(next(unknown), Any)
executor.stream(pages, "3")  # type: ignore[arg-type]
assert_type(executor.stacks(), dict[int, str])


def in_a_task() -> None:
    glasspool.report_progress(1, total=2.5)
    glasspool.report_progress("1")  # type: ignore[arg-type]
    assert_type(glasspool.task_info().labels, Mapping[str, str])
    assert_type(glasspool.worker_info().index, int)
