"""Calls a pool's hooks, and keeps their failures from the pool."""

import threading
from collections.abc import Callable
from typing import Any

from .._transport.codec import dumps
from ..hooks import Hook
from .bus import Bus
from .call import Call


class Hooks:
    """Any thread may attach a hook, so the tables of hooks are replaced, not changed in place."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._last_asked: dict[str, object] = {}
        self._pickled: dict[str, bytes | None] = {}
        self._by_module: dict[str, Hook | None] = {}
        self._lock = threading.RLock()
        self.attached: list[Hook] = []
        self.change()

    def change(self, add: Hook | None = None, remove: Hook | None = None) -> None:
        with self._lock:
            hooks = self.attached = [
                h for h in (*self.attached, add) if h is not None and h is not remove
            ]
            by_module = {hook.worker_module: hook for hook in hooks if hook.worker_module}
            # A detached hook's module stays, with no hook, so that workers switch it off.
            self._by_module = dict.fromkeys(self._by_module) | by_module
            # These run for each task, so hooks that do not override them are left out.
            self._on_submit = [h for h in hooks if type(h).submitted is not Hook.submitted]
            self._on_flush = [h for h in hooks if type(h).flush is not Hook.flush]
            self._bus.keep_context_for_hooks(
                any(h.needs_caller_context and type(h).received is not Hook.received for h in hooks)
            )

    def guard(self, work: Callable[..., object], *args: Any) -> None:
        try:
            work(*args)
        except Exception:
            self._bus.hook_failed()

    def submitted(self, task: str, task_id: int) -> dict[str, object] | None:
        """The contexts that go to the worker with a task, by worker module."""
        contexts: dict[str, object] | None = None
        for hook in self._on_submit:
            try:
                if (context := hook.submitted(task, task_id)) is not None and hook.worker_module:
                    contexts = {**(contexts or {}), hook.worker_module: context}
            except Exception:
                self._bus.hook_failed()
        return contexts

    def flush(self) -> None:
        for hook in self._on_flush:
            try:  # Not through `guard`, whose cost would show in that of a task.
                hook.flush()
            except Exception:
                self._bus.hook_failed()

    def tick(self) -> None:
        for hook in self.attached:
            self.guard(hook.tick)

    def settings(self) -> dict[str, bytes | None] | None:
        """Pickled settings by worker module. It is the same object until one of them changes."""
        for module, hook in self._by_module.items():
            try:
                settings = hook.worker_settings() if hook else None
                if settings is not self._last_asked.get(module):
                    self._last_asked[module] = settings
                    pickled = None if settings is None else dumps(settings, 5)
                    if pickled != self._pickled.get(module):
                        self._pickled = {**self._pickled, module: pickled}
            except Exception:
                self._bus.hook_failed()
        return self._pickled or None

    def received(self, call: Call | None, task_id: int, message: Any) -> None:
        module, record = message
        if (hook := self._by_module.get(module)) is None:
            return
        if call is not None and hook.needs_caller_context:
            call.copy_caller_context().run(hook.received, call.name, task_id, record)
        else:
            hook.received(call.name if call else None, task_id or None, record)
