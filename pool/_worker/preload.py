"""Imports the modules of `preload` in the template, and checks that forks of it will be sound."""

from __future__ import annotations

import gc
import os
import stat
import sys
from _thread import _count as count_threads
from types import ModuleType

from .._in_worker import loading
from .._pickling.generators import branch, generator_types, module_generators
from .._platform import system
from .._platform.import_hooks import CallbackFinder
from .._scripts.settings import apply_settings
from .files import buffered_files, save_files
from .imports import import_module
from .process import current_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ADVICE = "Do that in the initializer, or leave the module out of preload"


class CannotPreload(Exception):
    """Its arguments are a clause that says why, a traceback, and whether a retry is useless."""


class Preloaded:
    """What a worker has from its template. It is empty if the template preloaded nothing."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.directory: bytes | None = None  # The working directory before any import.
        self.module_count = 0
        self.files: list[Any] = []
        self._generators: list[Any] = []
        self._random_state: Any = None
        self._finalizers: list[Any] = []

    def load(self, plan: dict[str, Any], announce: Callable[[str], None]) -> None:
        self.directory = current_directory()
        sys.argv[:] = plan["argv"]
        apply_settings(plan["settings"])
        token = loading.set(True)
        try:
            for name in plan["names"]:
                announce(name)
                with CallbackFinder():
                    _import_and_check(plan, name)
        finally:
            self._take_finalizers()
        loading.reset(token)
        self.names = plan["names"]
        # Frozen objects are hidden from the collector, so workers could not look for these.
        objects, kinds = gc.get_objects(), generator_types()
        found = [obj for obj in objects if issubclass(type(obj), kinds)]
        wrapped = {id(getattr(generator, "_bit_generator", None)) for generator in found}
        # Seeding is slow, and seeding a NumPy generator seeds the bit generator that it wraps.
        self._generators = [generator for generator in found if id(generator) not in wrapped]
        self.files = buffered_files(objects)
        if generator := module_generators().get("random"):
            self._random_state = generator.getstate()  # Python seeds it again in a fork.
        # Or every worker would write what is in the buffers.
        save_files(self.files, final=False)
        system.flush_all_output()

    def _take_finalizers(self) -> None:
        """The first worker to exit must not delete a temporary folder that all of them use."""
        if weakref := sys.modules.get("weakref"):
            self._finalizers = [each for each in list(weakref.finalize._registry) if each.atexit]
            for finalizer in self._finalizers:
                finalizer.atexit = False

    def separate_streams(self, number: int) -> None:
        """Give a fork its own random streams, once. The first keeps its seeds, so runs repeat."""
        while number and self._generators:
            try:
                branch(self._generators.pop(), 0, 0, number)
            except Exception:
                continue  # A subclass of the program's that cannot be seeded.

    def enter_worker(self, number: int) -> None:
        """Call in a new fork. `number` counts the forks of all of the program's templates."""
        if self._random_state is not None:
            module_generators()["random"].setstate(self._random_state)
        self.separate_streams(number)
        # The worker's exit could not finalize a `__main__` that is frozen.
        if "__main__" not in self.names:
            old, new = sys.modules["__main__"], ModuleType("__main__")
            vars(new).update(vars(old))
            sys.modules["__main__"] = new
            if "__mp_main__" in sys.modules:  # The other name that multiprocessing gives it.
                sys.modules["__mp_main__"] = new

    def clean_up(self) -> None:
        """Call in the template, once its workers have ended."""
        for finalizer in reversed(self._finalizers):
            try:
                finalizer()
            except Exception:
                sys.__excepthook__(*sys.exc_info())


preloaded = Preloaded()


def import_preloaded(plan: dict[str, Any], name: str) -> None:
    if name == "__main__":
        from .._scripts.top_level import make_main

        make_main(plan["package"], plan["script"], set())
    else:
        import_module(name, name == plan["file"])


def _import_and_check(plan: dict[str, Any], name: str) -> None:
    threads, sockets = count_threads(), _open_sockets()
    try:
        import_preloaded(plan, name)
    except BaseException as error:
        from .._errors import safe_str
        from .._pickling.exceptions import format_error

        summary = f"{type(error).__name__}: {safe_str(error)}".rstrip(".")
        raise CannotPreload(
            f"preloading {name!r} raised {summary}", format_error(error), False
        ) from None
    # Only Python's threads: those of OpenBLAS and Arrow start at import, and survive a fork.
    if count_threads() > threads:
        problem = f"left a thread running{_thread_names()}, which workers would not have"
    elif _open_sockets() - sockets:
        problem = "left a socket open, which all workers would share"
    else:
        return
    raise CannotPreload(f"preloading {name!r} {problem}. {_ADVICE}", None, True)


def _thread_names() -> str:
    threading = sys.modules.get("threading")
    names = [thread.name for thread in threading.enumerate()[1:]] if threading else []
    return f" ({', '.join(names)})" if names else ""


def _open_sockets() -> set[tuple[int, int]]:
    try:
        fds = [int(name) for name in os.listdir("/dev/fd")]
    except OSError:
        fds = list(range(1024))
    sockets = set()
    for fd in fds:
        try:
            status = os.fstat(fd)
        except OSError:
            continue
        if stat.S_ISSOCK(status.st_mode):
            sockets.add((fd, status.st_ino))
    return sockets
