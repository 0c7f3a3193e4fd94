"""Keeps a spawner for each generation of settings and each distinct environment of a slot.

A spawner may hold imported code, and an environment must be in place before any import. So workers
that differ in either cannot share one.
"""

from __future__ import annotations

import itertools
from collections.abc import Container
from dataclasses import dataclass

from .._launch.launcher import Spawner
from .._loops.loop import Callback, Loop, nothing
from .._scheduling.records import Slot
from .config import Config
from .worker_start import WorkerStart

_Key = tuple[int, frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class _Generation:
    config: Config  # Keeps open the descriptors of its `initargs`.
    start: WorkerStart
    first: Spawner  # Has the environment of slot 0.


class Spawners:
    def __init__(self, config: Config, start: WorkerStart, loop: Loop) -> None:
        self._loop, self._env_of = loop, config.env_of
        self._numbers = itertools.count()
        self._generations: dict[int, _Generation] = {}
        self._open: dict[_Key, Spawner] = {}
        self._closing: list[Spawner] = []
        self._key_of_worker: dict[Slot, _Key] = {}
        self._runtime_modules: dict[str, None] = {}
        self._on_closed: Callback = nothing
        self.import_path = self._generations[self.add(config, start)].first.import_path

    def add(self, config: Config, start: WorkerStart) -> int:
        """Returns the number of the new generation. No process starts yet."""
        first, number = config.launcher.open(start.spec, self._loop), next(self._numbers)
        self._generations[number] = _Generation(config, start, first)
        self._open[self._key(number, 0)] = first
        return number

    def _key(self, generation: int, index: int) -> _Key:
        return generation, frozenset(self._env_of(index).items())

    def for_new_worker(self, slot: Slot, size: int) -> tuple[Spawner, WorkerStart]:
        generation = self._generations[slot.generation]
        index = slot.index % size  # A temporary worker borrows the environment of another slot.
        key = self._key_of_worker[slot] = self._key(slot.generation, index)
        if (spawner := self._open.get(key)) is None:
            spawner = self._open[key] = generation.first.with_env(self._env_of(index))
        for module in self._runtime_modules:
            spawner.expect_import(module)
        return spawner, generation.start

    def expect_import(self, module: str) -> None:
        self._runtime_modules[module] = None

    def worker_exited(self, slot: Slot) -> None:
        self._key_of_worker.pop(slot, None)

    def close_unused(self, generations: Container[object], size: int) -> None:
        """Keep those that have a worker, or that a slot of one of these generations needs."""
        if len(self._open) == 1:
            return
        self._generations = {n: each for n, each in self._generations.items() if n in generations}
        needed = {self._key(n, index) for n in self._generations for index in range(size)}
        unused = self._open.keys() - needed - set(self._key_of_worker.values())
        self._close([self._open.pop(key) for key in unused])

    def _close(self, spawners: list[Spawner]) -> None:
        self._closing += [each for each in spawners if not each.close(then=self._one_has_ended)]

    def _one_has_ended(self) -> None:
        closing, self._closing = self._closing, []
        self._close(closing)
        self._on_closed()

    def close(self, then: Callback) -> bool:
        """As `Spawner.close`."""
        self._on_closed = then
        spawners, self._open = list(self._open.values()), {}
        self._close(spawners)
        return not self._closing

    def abandon(self) -> None:
        spawners, self._open, self._closing = [*self._open.values(), *self._closing], {}, []
        for spawner in spawners:
            spawner.abandon()
