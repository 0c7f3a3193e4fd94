"""Keeps a fork of the program from using, or holding open, what belongs to the parent's pools."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import Protocol

# Held while descriptors are opened or closed, so that a fork knows exactly which ones to close.
descriptor_lock = threading.RLock()
# Held while a process is spawned. Popen waits for a pipe to close, and a fork at that moment would
# hold the pipe open. It is a second lock so that the event loop never waits for a spawn.
spawn_lock = threading.RLock()


class ParentOnly(Protocol):
    def disown(self) -> None:
        """Called in the child of a fork, which must leave the parent's event loop alone."""


_parent_only: weakref.WeakSet[ParentOnly] = weakref.WeakSet()
disown_after_fork = _parent_only.add


def _disown_all() -> None:
    for owner in list(_parent_only):
        owner.disown()


if sys.platform != "win32":
    # A fork takes these locks in the reverse of this order.
    for _lock in descriptor_lock, spawn_lock:
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
    os.register_at_fork(after_in_child=_disown_all)
