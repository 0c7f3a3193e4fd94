"""The one hook, beside events, through which telemetry takes part in a pool."""

from __future__ import annotations

from typing import Protocol


class Observer(Protocol):
    """No method may block. An exception is logged and counted like a listener's.

    In a worker, the module that `settings` names must have:

    - `configure(values, send)`: called before the pool's module is imported, again when the
      worker is ready, and whenever the settings change. `send(record)`, from any thread, passes
      a picklable record to `receive`.
    - `scope(context)`: returns a context manager, which is entered around a task that has a
      context. Imports made before it returns do not count as run time.
    - `close()`: called at a planned exit.
    """

    def context(self, task: str, task_id: int) -> object | None:
        """Called at submission, in the caller's thread and context. The result goes along."""

    def settings(self) -> tuple[str, object] | None:
        """A module's name and values for it. Asked often, and sent when it is a new object."""

    def receive(self, task: str | None, task_id: int, record: object) -> None:
        """A worker sent a record, during this task if it has a name."""

    def published(self) -> None:
        """A burst of events is over. Async callers of its tasks have not resumed yet."""

    def pulse(self) -> None:
        """Called a few times a second while the pool has work, and once after."""
