"""The hook through which an exporter takes part in a pool. The built-in telemetry uses it too."""

from collections.abc import Callable
from typing import Any, Protocol

from ._values.profile import Profile
from ._values.stats import PoolStats, TaskStats

__all__ = ["Hook", "PoolView", "WorkerView"]


class PoolView(Protocol):
    """What a hook can see of its pool. Holding it does not keep a dropped pool's workers alive."""

    name: str

    def stats(self) -> PoolStats:
        """As `Pool.stats`."""

    def on(self, name: str, listener: Callable[[Any], object]) -> None:
        """Call `listener` with each event of this name, until the hook is detached."""

    def queued(self) -> int:
        """The same as `stats().queued`, but quick enough to call for each task."""

    def tasks(self, limit: int | None = None) -> list[TaskStats]:
        """As `Pool.tasks`, or only the oldest `limit`, which is quick with thousands waiting."""

    def oldest_wait(self) -> float | None:
        """Seconds that the oldest waiting task has waited, or None. Quick for any queue."""

    def worker_memory(self) -> list[int]:
        """Each worker's own resident bytes. This asks the system, which `stats` never does."""

    def request_stack(self, task_id: int, callback: Callable[[str | None], object]) -> None:
        """From any thread: call back with a task's stack, or None if it has ended."""

    def abort(self, task_id: int) -> bool:
        """As `Pool.abort`."""

    def call_on_loop(self, callback: Callable[[], object]) -> bool:
        """From any thread: have the pool's event loop call back. False if it is not running."""

    def request_profile(
        self, seconds: float, callback: Callable[[Profile], object]
    ) -> Callable[[], None]:
        """From any thread: call back, on the pool's event loop, with `Pool.profile`'s result.

        A pool that is not running is not started: the callback gets an empty profile at once.
        Returns a function that gives up the profile, from any thread.
        """


class WorkerView(Protocol):
    """What a hook's `worker_module` can do in a worker, from any thread."""

    def send(self, record: object) -> None:
        """Pass a picklable record to `Hook.received`. It arrives even if the worker then dies."""

    def portable(self, error: BaseException) -> object:
        """A value for a record, which arrives as this exception, with its chain and traceback.

        Its frames have no variables. One that cannot cross, or is large, becomes a `RemoteError`.
        """

    def task_data(self) -> dict[str, Any] | None:
        """A dict for this hook that lasts as long as the current task. None outside a task."""

    def task_labels(self) -> dict[str, str]:
        """The labels of the current task. Empty outside a task."""

    def after_import(self, name: str, callback: Callable[[Any], object]) -> None:
        """Call back with a module once something has imported it, which may be now."""


class Hook:
    """Override what you need, and pass an instance to `pool.attach`.

    No method may block. An exception from one that the running pool calls is logged and counted
    like a listener's.

    Attributes:
        worker_module: The name of a module for workers to import. It must have
            `configure(settings, worker: WorkerView)`, which is called before the pool's own
            module loads, and again whenever settings are sent. It may have `scope(context)`,
            which returns a context manager to run a task in; `clean_up()`, which is called after
            the initializer and after each task's answer is sent, in the same thread; and
            `close()`, which is called at a planned exit. An exception from `scope` fails the
            task; one from `configure` or `clean_up` is a crash of the worker.
        needs_caller_context: Whether `received`, and the hook's listeners of a task's events, run
            in a copy of the `contextvars` of the task's caller. False saves a little for each task.
    """

    worker_module: str | None = None
    needs_caller_context: bool = True

    def attached(self, pool: PoolView) -> None:
        """Called by `attach`, before any other method. The pool may be running already."""

    def detached(self) -> None:
        """Called by the function that `attach` returned."""

    def submitted(self, task: str, task_id: int) -> object:
        """Called in the caller's thread and context. A result other than None goes to `scope`."""

    def worker_settings(self) -> object:
        """A picklable value for `configure`. It is asked for often, and sent if it is a new object.

        While it is None, workers do not import the module. Those that already have are passed
        None, as they are after the hook is detached.
        """
        return ()

    def received(self, task: str | None, task_id: int | None, record: Any) -> None:
        """A worker sent a record. `task` and `task_id` are None if it was not running a task."""

    def flush(self) -> None:
        """Called after each burst of events, before async callers of its tasks resume."""

    def tick(self) -> None:
        """Called five times a second while the pool has work, and once after unless it closes.

        Listen for `pool:closed` to write what is left.
        """
