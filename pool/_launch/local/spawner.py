"""Starts a pool's workers on this machine through a template, and replaces one that dies."""

from __future__ import annotations

import sys
from dataclasses import replace

from ..._loops.loop import Callback, Loop, nothing
from ..._platform import processes, system
from ..._values.death import Death
from ..launcher import Capabilities, LinkListener, WorkerSpec
from .command import import_path
from .inherited import PinnedSpec, pin_inherited
from .installation import UPGRADED, CannotStart, package_is_unchanged
from .link import LocalLink
from .template import Template, Worker

_NO_PROC = (
    "memory_limit needs /proc to measure a worker's memory. Mount it, or leave memory_limit out "
    "and limit the container's memory"
)


class LocalLauncher:
    capabilities = Capabilities(
        shares_files=True,
        shares_output=True,
        shares_authkey=True,
        passes_descriptors=True,
        recalls_tickets=True,
        preloads_once=True,
    )

    def default_size(self) -> int:
        return max(1, int(system.usable_cpus()) - 1)

    def open(self, spec: WorkerSpec, loop: Loop) -> LocalSpawner:
        system.require_posix()
        return LocalSpawner(pin_inherited(spec), loop)


class LocalSpawner:
    def __init__(self, spec: PinnedSpec, loop: Loop) -> None:
        self._spec = spec
        self._loop = loop
        self._sys_path: list[str] = []
        self._import_path: list[str] = []
        self._runtime_modules: list[str] = []
        self._templates: list[Template] = []  # Only the last may take new workers.
        self._launches = 0
        self._spare: LocalLink | None = None
        self._spare_has: tuple[list[str], int] = [], 0  # Its path, and count of runtime modules.
        self._on_closed: Callback = nothing

    def launch(self, listener: LinkListener) -> LocalLink:
        spare = self._take_spare()
        link = spare or LocalLink(self._spec.memory_limit, self._loop)
        link.hand_to(listener)
        if spare is None:
            self._place(link)
        self._launches += 1
        if self._launches > self._spec.neighbours:
            self._loop.call_soon(self._fork_spare)
        return link

    def _fork_spare(self) -> None:
        """A pool that has replaced a worker will probably do so again, and need not wait then."""
        if self._spare is None and self._templates and self._templates[-1].can_spawn():
            self._spare = LocalLink(self._spec.memory_limit, self._loop)
            self._spare_has = self.import_path(), len(self._runtime_modules)
            self._templates[-1].add(self._spare)
            self._spare.rest()

    def _take_spare(self) -> LocalLink | None:
        spare, self._spare = self._spare, None
        if spare is None or spare.template is None:
            return None
        is_current = self._spare_has == (self.import_path(), len(self._runtime_modules))
        if is_current and spare.template.can_spawn() and package_is_unchanged():
            return spare
        spare.abandon()
        return None

    def _place(self, worker: Worker) -> None:
        try:
            if not package_is_unchanged():
                raise CannotStart(UPGRADED)
            if self._spec.memory_limit is not None and not processes.can_measure_memory():
                raise CannotStart(_NO_PROC)
            if not (self._templates and self._templates[-1].takes_workers):
                modules, path = self._runtime_modules, self.import_path
                self._templates.append(Template(self._spec, self._loop, path, modules, self._ended))
        except CannotStart as error:
            worker.end_soon(Death("start-failed", detail=str(error), final=True))
        except Exception as error:
            worker.end_soon(Death("start-failed", detail=f"it could not be launched: {error}"))
        else:
            self._templates[-1].add(worker)

    def _ended(self, template: Template, unstarted: list[Worker]) -> None:
        self._templates.remove(template)
        for worker in unstarted:
            self._place(worker)
        self._on_closed()

    def with_env(self, env: dict[str, str]) -> LocalSpawner:
        return LocalSpawner(replace(self._spec, env=env), self._loop)

    def import_path(self) -> list[str]:
        if sys.path != self._sys_path:
            self._sys_path, self._import_path = sys.path.copy(), import_path(self._spec)
        return self._import_path

    def expect_import(self, module: str) -> None:
        if module not in self._runtime_modules:
            self._runtime_modules.append(module)

    def close(self, then: Callback) -> bool:
        self._on_closed = then
        self._drop_spare()
        for template in self._templates:
            template.close()
        return not self._templates

    def _drop_spare(self) -> None:
        if self._spare is not None:
            self._spare.abandon()

    def abandon(self) -> None:
        self._drop_spare()
        while self._templates:
            self._templates.pop().abandon()
