"""What a worker starts with. It is the same for all workers, until a restart."""

from __future__ import annotations

import itertools
import sys
from dataclasses import dataclass, replace
from typing import Any

from .._launch.launcher import WorkerSpec
from .._scripts.needs import Needs
from .._scripts.script import Script
from .._scripts.variables import Copies
from .._transport.codec import dumps
from .config import Config

_worker_numbers = itertools.count()  # Through all pools, so that none repeats another's streams.


@dataclass(frozen=True)
class WorkerStart:
    spec: WorkerSpec
    to_load: dict[str, Any]
    needs: Needs  # What the initializer and the top level need of the script.

    def new_worker(self) -> tuple[dict[str, Any], Copies]:
        """What a worker's `Loader` starts with."""
        copies = Copies()
        variables = copies.update(self.needs)
        return {**self.to_load, "variables": variables, "number": next(_worker_numbers)}, copies


def settings_for_workers(spec: WorkerSpec, settings: dict[str, Any]) -> dict[str, Any]:
    """What the pool's own options say of warnings comes first."""
    if "PYTHONWARNINGS" in spec.env or spec.python_args is not None:
        settings = {name: value for name, value in settings.items() if name != "warnings"}
    return settings


def plan_preload(config: Config, script: Script | None, to_load: dict[str, Any]) -> WorkerSpec:
    """Puts the plan in the spec that it returns, or in `to_load` if each worker has to import."""
    to_load["preload"] = None
    if not config.preload:
        return config.spec
    plan: dict[str, Any] = {
        "names": config.preload,
        "file": config.module if config.module_is_file else None,
        "settings": to_load["settings"],
        "argv": [str(arg) for arg in sys.argv],
    }
    if "__main__" in config.preload:
        if script is None:
            raise ValueError(
                'preload="__main__" needs a script that uses the pool under `if __name__ == '
                '"__main__":`. Otherwise, list the modules to preload.'
            )
        plan["package"] = script.namespace.get("__package__")
        plan["script"] = script.for_workers()
        to_load["runs_top_level"] = True
    if config.module in config.preload:
        to_load["module"] = None
    if config.launcher.capabilities.preloads_once:
        return replace(config.spec, preload=dumps(plan, 5))
    to_load["preload"] = plan
    return config.spec
