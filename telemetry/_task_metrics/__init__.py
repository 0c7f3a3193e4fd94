"""A task's own Prometheus metrics. This is the hook's worker module.

It loads the rest only once prometheus-client is in use.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...hooks import WorkerView


def configure(settings: object, worker: WorkerView) -> None:
    def start(_: object) -> None:
        from .in_worker import forward

        forward(None if settings is None else worker)

    worker.after_import("prometheus_client", start)
