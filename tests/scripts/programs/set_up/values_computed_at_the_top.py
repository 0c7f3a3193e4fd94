"""A run's id and start time are made once, and every task stamps them on its result."""

import os
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor

RUN_ID = uuid.uuid4().hex
STARTED = time.time()
OUTPUT = tempfile.mkdtemp(dir=".")


def save(name):
    with open(os.path.join(OUTPUT, name), "w") as file:
        file.write(name)
    return RUN_ID, STARTED


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(set(executor.map(save, "ab")) == {(RUN_ID, STARTED)})
    print(sorted(os.listdir(OUTPUT)))
