"""Logs. This is the hook's worker module, and it loads the rest only once `logging` is in use."""

from __future__ import annotations

import sys

if "logging" in sys.modules:  # In a template, every worker then shares this import.
    from . import in_worker  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...hooks import WorkerView


def configure(levels: tuple[int, dict[str, int]] | None, worker: WorkerView) -> None:
    def start(_: object) -> None:
        from .in_worker import forward

        forward(levels, worker)

    worker.after_import("logging", start)
