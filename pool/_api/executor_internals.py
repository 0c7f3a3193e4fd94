"""What `Executor` is built on, imported when the first one is constructed. See `internals`."""

from .._engine.broadcast import broadcast
from .._engine.call import Call
from .._engine.packing import Caller
from .._engine.task_list import list_tasks
from .._scheduling.errors import unexpected_keywords
from .._worker.chunks import ARGUMENT, ARGUMENTS
from .batch_tasks import Plan
from .batched import grouper
from .executor_errors import ShutDownError, as_standard_error
from .executor_map import ExecutorMap
from .executor_stream import ExecutorStream
from .future import FutureCall
from .loop_thread import LoopThread
from .options import resized

__all__ = [
    "ARGUMENT",
    "ARGUMENTS",
    "Call",
    "Caller",
    "ExecutorCall",
    "ExecutorMap",
    "ExecutorStream",
    "LoopThread",
    "Plan",
    "ShutDownError",
    "as_standard_error",
    "broadcast",
    "grouper",
    "list_tasks",
    "resized",
    "unexpected_keywords",
]


class ExecutorCall(FutureCall):
    def deliver(self) -> None:
        if self.outcome != "ok":
            as_standard_error(self.value)
        super().deliver()
