"""What a task can learn about itself and its worker."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._in_worker import current_task, process
from .._labels import Labels
from .._lazy import public
from .task_names import name_in_parent


@public
@dataclass(frozen=True)
class TaskInfo:
    """The task that is running.

    Attributes:
        id: The `task_id` of its events.
        name: Its registered or qualified name.
        labels: Its labels, from `glasspool.labels`.
    """

    id: int
    name: str
    labels: Mapping[str, str]


@public
@dataclass(frozen=True)
class WorkerInfo:
    """The worker that this process is.

    Attributes:
        index: Its slot's number, which events call `worker`. A replacement has the same one.
        pool: The name of its pool.
    """

    index: int
    pool: str


def task_info() -> TaskInfo:
    """The id, name and labels of this task. Outside a task, it raises `RuntimeError`."""
    task = current_task()
    if task is None or (target := task.target) is None:
        raise RuntimeError(
            "task_info() exists only inside a task. With concurrency above 1, run a thread that "
            "the task starts in contextvars.copy_context(). In a unit test, patch task_info."
        )
    name = name_in_parent(target, process.parent_main)
    return TaskInfo(task.id, name, Labels(task.labels()))


def worker_info() -> WorkerInfo:
    """This worker's slot and pool, also for the pool's module and initializer.

    Outside a worker, it raises `RuntimeError`.
    """
    if process.slot is None:
        raise RuntimeError(
            "worker_info() exists only inside a pool's worker, and not while a module is being "
            "preloaded for all of them. Call it in the initializer, or if glasspool.is_worker()."
        )
    return WorkerInfo(*process.slot)
