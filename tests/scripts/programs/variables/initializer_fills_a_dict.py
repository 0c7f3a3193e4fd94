"""The initializer stores its arguments in a global dict and on a class."""

import threading
from concurrent.futures import ProcessPoolExecutor

state = {}
local = threading.local()


class Worker:
    vocabulary = None


def init(words, offset):
    state["offset"] = offset
    local.separator = "-"
    Worker.vocabulary = {word: index for index, word in enumerate(words)}


def encode(text):
    return local.separator.join(str(Worker.vocabulary[w] + state["offset"]) for w in text.split())


if __name__ == "__main__":
    with ProcessPoolExecutor(1, initializer=init, initargs=(["a", "b"], 10)) as executor:
        print(list(executor.map(encode, ["a b", "b b a"])))
