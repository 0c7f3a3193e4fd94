"""The command line and environment of a worker on this machine."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig

from . import _os
from ._launcher import WorkerSpec

# Finds this very package without letting its neighbours shadow the standard library.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[2]); import glasspool; del sys.path[0], glasspool; "
    "__import__('glasspool._worker.main', fromlist=['main']).main()"
)

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


def command(spec: WorkerSpec, fds: list[int]) -> list[str]:
    flags = spec.python_args
    if flags is None:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    home = os.path.dirname(os.path.dirname(__file__))
    python = spec.python or _own_interpreter()
    return [python, *flags, "-P", "-c", _BOOT, ",".join(map(str, fds)), home, *import_path(spec)]


def _own_interpreter() -> str:
    # A frozen program would run itself, and each copy would start more workers.
    if not sys.executable or getattr(sys, "frozen", False):
        raise RuntimeError("this program is frozen or embeds Python, so name one with python=")
    return sys.executable


def import_path(spec: WorkerSpec) -> list[str]:
    entries = [entry for entry in sys.path if isinstance(entry, str)]
    try:
        entries = [os.path.abspath(entry) for entry in entries]
    except FileNotFoundError:  # The working directory was deleted.
        entries = [entry for entry in entries if os.path.isabs(entry)]
    if spec.python is None:
        return entries
    # Another interpreter has its own standard library, and its own builds of packages go first.
    stdlib = sysconfig.get_path("stdlib")
    own = (stdlib, os.path.join(stdlib, "lib-dynload"))
    entries = [entry for entry in entries if entry not in own]
    installed = [entry for entry in entries if entry.endswith(("site-packages", "dist-packages"))]
    return [*(entry for entry in entries if entry not in installed), "", *installed]


def environment(spec: WorkerSpec) -> dict[str, str]:
    # Workers come and go, and each would leave metric files behind for any counter it imports.
    env = {key: value for key, value in os.environ.items() if key.upper() != _METRICS_FOLDER}
    env.update(spec.env)
    # Each library prefers its own variable to this one, so ours would override the user's.
    if "OMP_NUM_THREADS" not in env:
        share = max(1, int(_os.usable_cpus()) // spec.neighbours)
        env = {**dict.fromkeys(_THREAD_COUNTS, str(share)), **env}
    return env
