"""A lock guards a counter, in a global and inside an object."""

import itertools
import threading
from concurrent.futures import ProcessPoolExecutor

lock = threading.Lock()
done = 0


class Tally:
    def __init__(self):
        self.lock = threading.Lock()
        self.total = 0

    def add(self, n):
        with self.lock:
            self.total += n
            return self.total


tally = Tally()


def work(n):
    global done
    with lock:
        done += 1
    return done, tally.add(n)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(work, itertools.islice(itertools.count(5), 3))))
