"""The initializer gives a global logger its handler."""

import logging
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

log = logging.getLogger(__name__)


def set_up_logging(path):
    log.addHandler(logging.FileHandler(path))
    log.setLevel(logging.DEBUG)


def work(n):
    log.debug("item %d", n)


if __name__ == "__main__":
    with ProcessPoolExecutor(1, initializer=set_up_logging, initargs=("worker.log",)) as executor:
        list(executor.map(work, range(3)))
    print(Path("worker.log").read_text().splitlines())
