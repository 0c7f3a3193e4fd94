"""A class maps its own method, and its results are pickled to disk by the tasks."""

import pickle
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


class Index:
    def __init__(self):
        self.words = defaultdict(list)


class Indexer:
    built = 0

    def __init__(self, folder):
        self.folder = Path(folder)

    def build(self, text):
        index = Index()
        for position, word in enumerate(text.split()):
            index.words[word].append(position)
        Indexer.built += 1
        path = self.folder / f"{Indexer.built}.pickle"
        path.write_bytes(pickle.dumps(index))
        return path

    def run(self, texts):
        with ProcessPoolExecutor(1) as executor:
            return list(executor.map(self.build, texts))


if __name__ == "__main__":
    for path in Indexer(".").run(["a b a", "c"]):
        print(path, dict(pickle.loads(path.read_bytes()).words))
