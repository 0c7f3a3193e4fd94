"""One task loads what later tasks use, in place of an initializer."""

from concurrent.futures import ProcessPoolExecutor

vocabulary = None


def load(words):
    global vocabulary
    vocabulary = {word: index for index, word in enumerate(words)}


def encode(word):
    return vocabulary[word]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        executor.submit(load, ["tea", "ham"]).result()
        print(list(executor.map(encode, ["ham", "tea"])))
