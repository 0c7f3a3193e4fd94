"""What `Pool` is built on, imported when the first one is constructed.

A worker that runs a script's top level imports the name `Pool`, and needs none of this.
"""

from .._engine import changes, readers, task_list, view  # noqa: F401  # For `PoolBase`.
from .._engine.broadcast import broadcast
from .._engine.call import Call
from .._engine.core import Core
from .._engine.packing import script_globals
from .._loops import cancel_scopes
from .._loops.current import current_loop
from .._scheduling.errors import unexpected_keywords
from .batch import Batch
from .batched import grouper, run_item
from .options import check_initargs, configure, resized
from .stream import Stream

__all__ = [
    "Batch",
    "Call",
    "Core",
    "Stream",
    "broadcast",
    "cancel_scopes",
    "changes",
    "check_initargs",
    "configure",
    "current_loop",
    "grouper",
    "readers",
    "resized",
    "run_item",
    "script_globals",
    "unexpected_keywords",
]
