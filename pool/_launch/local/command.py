"""The command line and environment of a pool's processes on this machine."""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig

from ..._platform import system
from ..._worker.programs import FROZEN_FLAG, PROGRAMS
from ..launcher import WorkerSpec
from .inherited import PinnedSpec
from .installation import PACKAGE, find_interpreter, is_frozen

_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
# Each of these libraries falls back on the first, as do Arrow, PyTorch, XGBoost and LightGBM.
_OPENMP_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_OTHER_THREAD_COUNTS = (
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",  # Most libraries written in Rust, such as tokenizers.
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
)


def template_command(spec: WorkerSpec, fds: list[int], tracker: int) -> list[str]:
    flags = spec.python_args
    if is_frozen():
        flags = flags or ()  # A bundle's own would hide another interpreter's packages.
    elif flags is None:
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    arguments = [",".join(map(str, fds)), os.path.dirname(PACKAGE), str(tracker)]
    return [*_run("template", spec.python, *flags), *arguments]


def tracker_command(spec: WorkerSpec) -> list[str]:
    return _run("tracker", spec.python, "-S")  # It needs only the standard library.


def _run(name: str, python: str | None, *flags: str) -> list[str]:
    if python is None and is_frozen():
        return [find_interpreter(), FROZEN_FLAG, name]
    return [python or find_interpreter(), *flags, "-P", "-c", PROGRAMS[name]]


def import_path(spec: WorkerSpec) -> list[str]:
    if is_frozen() and spec.python is not None:
        return []  # A bundle's folders hold parts of packages, which would hide whole ones.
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


def environment(spec: PinnedSpec) -> dict[str, str]:
    # Workers come and go, and each would leave metric files behind for any counter it imports.
    env = {key: value for key, value in spec.environ.items() if key.upper() != _METRICS_FOLDER}
    env.update(spec.env)
    if "OMP_NUM_THREADS" not in env:
        share = max(1, int(system.usable_cpus()) // spec.neighbours)
        env = {**dict.fromkeys(_OPENMP_THREAD_COUNTS, str(share)), **env}
    count = env["OMP_NUM_THREADS"].partition(",")[0].strip()  # It may list nested levels.
    if count.isdecimal() and int(count):
        env = {**dict.fromkeys(_OTHER_THREAD_COUNTS, count), **env}
    return env
