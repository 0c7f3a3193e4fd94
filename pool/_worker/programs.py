"""The programs that a pool starts, as source for `python -c`."""

import sys

# A frozen executable takes this and a program's name in place of `-c` and its source.
FROZEN_FLAG = "--glasspool-run"

# Finds this very package without letting its neighbours shadow the standard library.
_RUN_MODULE = (
    "import sys; sys.path.insert(0, sys.argv[2]); import glasspool; del sys.path[0], glasspool;"
    " __import__('glasspool._worker.{}', fromlist=['main']).main()"
)
PROGRAMS = {
    "template": _RUN_MODULE.format("template"),
    "worker": _RUN_MODULE.format("main"),
    "tracker": "import os; from multiprocessing.resource_tracker import main; main(os.dup(0))",
}


def own_command(name: str) -> list[str]:
    """In one of these programs, the command that runs another on the same interpreter and flags."""
    if getattr(sys, "frozen", False):
        return [sys.executable, FROZEN_FLAG, name]
    return [sys.executable, *sys.orig_argv[1 : -len(sys.argv)], PROGRAMS[name]]


def run_if_asked() -> None:
    """Called in a frozen executable before its own script, which a worker must not run."""
    vars(sys)["_glasspool_hook"] = True
    if len(sys.argv) > 2 and sys.argv[1] == FROZEN_FLAG:
        source = PROGRAMS[sys.argv[2]]
        del sys.argv[1:3]
        exec(source, {})
        sys.exit()
