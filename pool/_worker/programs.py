"""The programs that a pool starts, as source for `python -c`."""

import sys

# A frozen executable takes this and a program's name in place of `-c` and its source.
FROZEN_FLAG = "--glasspool-run"

PROGRAMS = {
    # Finds this very package without letting its neighbours shadow the standard library.
    "worker": (
        "import sys; sys.path.insert(0, sys.argv[2]); import glasspool; del sys.path[0], glasspool;"
        " __import__('glasspool._worker.main', fromlist=['main']).main()"
    ),
    "tracker": ("import os; from multiprocessing.resource_tracker import main; main(os.dup(0))"),
    # For images that have no shell. It keeps the signals blocked that it was started with.
    "watchdog": "import os, sys; os.read(0, 1); os.killpg(int(sys.argv[1]), 9)",
}


def run_if_asked() -> None:
    """Called in a frozen executable before its own script, which a worker must not run."""
    vars(sys)["_glasspool_hook"] = True
    if len(sys.argv) > 2 and sys.argv[1] == FROZEN_FLAG:
        source = PROGRAMS[sys.argv[2]]
        del sys.argv[1:3]
        exec(source, {})
        sys.exit()
