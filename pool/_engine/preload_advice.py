"""Says which `preload` would make a pool's replacement workers start sooner."""

from __future__ import annotations

import logging
import os

from .config import Config

_SLOW = 0.5  # Seconds that one replacement has spent in imports.


def advise_preload(config: Config, import_times: dict[str, float]) -> bool:
    """Returns whether it has logged."""
    total = sum(import_times.values())
    if total <= _SLOW or not config.launcher.capabilities.preloads_once:
        return False
    names = [*(name for name in config.preload if os.sep not in name), *import_times]
    logging.getLogger("glasspool").warning(
        "A replacement worker of pool %r spent %.1f s on imports. With preload=%r they are "
        "imported once, and replacements start without them.",
        config.rules.name,
        total,
        [name for name in names if not any(other.startswith(f"{name}.") for other in names)],
    )
    return True
