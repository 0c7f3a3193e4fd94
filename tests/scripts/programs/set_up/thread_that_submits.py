"""The pool is made and used by a thread that the guarded block starts."""

import threading
from concurrent.futures import ProcessPoolExecutor, as_completed

STOP_WORDS = frozenset({"the", "a"})
lock = threading.RLock()


def count(text):
    with lock:
        return sum(word not in STOP_WORDS for word in text.split())


def feed():
    with ProcessPoolExecutor(1) as executor:
        futures = [executor.submit(count, text) for text in ("the cat sat", "a dog")]
        print(sorted(future.result() for future in as_completed(futures)))


if __name__ == "__main__":
    thread = threading.Thread(target=feed)
    thread.start()
    thread.join()
