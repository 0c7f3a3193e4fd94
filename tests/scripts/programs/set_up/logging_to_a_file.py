"""logging.basicConfig at the top sends every process's records to one file."""

# Unguarded, a known limit: logging set-up at the top is not repeated, so records are lost.

import logging
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

logging.basicConfig(filename="run.log", level=logging.INFO, format="%(levelname)s %(message)s")
log = logging.getLogger("importer")


def load(batch):
    log.debug("opening %s", batch)
    log.info("loaded %s", batch)
    return log.isEnabledFor(logging.INFO)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(load, "ab")))
    print(Path("run.log").read_text().splitlines())
