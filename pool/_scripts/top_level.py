"""In a worker, makes the namespace that stands for the parent's `__main__`."""

from __future__ import annotations

import sys

from .._in_worker import loading
from .._pickling.makers import load_code
from .._platform.import_hooks import after_import
from .record import failure_text
from .settings import apply_settings, capture_settings
from .store import CannotCross, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class TopLevelError(CannotCross):
    """The script's top level raised in this worker."""


_failure: BaseException | None = None


def make_main(
    package: str | None, script: tuple[Any, ...] | None, set_up_names: set[str]
) -> ModuleType:
    global _failure
    main = sys.modules["__main__"]
    if _failure is None:
        store.has_main = True
        vars(main).pop("sys", None)  # Left by the command that started the worker.
        main.__package__ = package
        try:
            if script is None:
                # With this name, a task's own multiprocessing child does not run `__file__`.
                _set_spec(main, "__main__")
                store.set_up_names = set_up_names
            elif not store.top_level:  # `preload` may have run it.
                run_top_level(main, *script)
            return main
        except BaseException as error:
            _failure = error
    raise TopLevelError(
        f"the script's top level raised in a worker ({failure_text(_failure)}). Workers run all "
        'that is outside `if __name__ == "__main__":`, so move that code into the block, or pass '
        "import_main=False"
    ) from _failure


def run_top_level(
    main: ModuleType, version: tuple[int, int], code: bytes, file: str | None, module: str | None
) -> None:
    """As multiprocessing's spawn does, under a name that skips the guarded block."""
    sys.modules["__mp_main__"], main.__name__ = main, "__mp_main__"
    if file is not None:
        main.__file__ = file
    if module is not None:
        _set_spec(main, module)
    after_import("logging", _share_logger)
    # The parent may have changed these since its own top level set them.
    settings = capture_settings()
    token = loading.set(True)
    try:
        exec(load_code(version, code), vars(main))
    finally:
        loading.reset(token)
        apply_settings(settings)
    store.top_level = vars(main).copy()


def _set_spec(main: ModuleType, name: str) -> None:
    from importlib.machinery import ModuleSpec

    main.__spec__ = ModuleSpec(name, None)


def _share_logger(logging: Any) -> None:
    """`getLogger(__name__)` then gives the logger that it gives in the parent."""
    logging.root.manager.loggerDict.setdefault("__mp_main__", logging.getLogger("__main__"))
