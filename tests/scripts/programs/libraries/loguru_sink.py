"""loguru is given a file sink at the top."""

# Unguarded, a known limit: the sink is not added in workers, so records go to stderr.

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from loguru import logger

logger.remove()
logger.add("run.log", format="{level} {message} {extra}", level="INFO")


@logger.catch(reraise=True)
def work(n):
    logger.debug("starting")
    logger.bind(item=n).info("done")
    return n + 1


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(work, range(2))))
    print(Path("run.log").read_text().splitlines())
