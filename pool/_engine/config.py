"""A pool's options, once they have been checked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._launch.launcher import Launcher, WorkerSpec
from .._scheduling.rules import Rules


@dataclass(frozen=True)
class Config:
    rules: Rules
    launcher: Launcher
    spec: WorkerSpec
    module: str | None
    module_is_file: bool
    initializer: Callable[..., object] | str | None
    initargs: tuple[Any, ...]
    import_main: bool
    preload: tuple[str, ...]  # Dotted names, "__main__", or the path that `module` is.
    env_of: Callable[[int], dict[str, str]]  # By slot index. `spec` has that of slot 0.
    given_min_size: int | None  # As the program gave it, which may be above `size`.
