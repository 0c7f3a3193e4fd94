"""The first task in a worker loads the model, and the rest use it."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_model = None


class Model:
    def __init__(self):
        with open("loads.txt", "a") as file:
            file.write("loaded\n")
        self.rules = (rule for rule in ())  # Like many real models, it cannot be pickled.

    def predict(self, x):
        return x % 3


def get_model():
    global _model
    if _model is None:
        _model = Model()
    return _model


def predict(x):
    return get_model().predict(x)


def predict_twice(x):
    return get_model().predict(x) * 2


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(predict, range(6))))
        print([executor.submit(predict_twice, x).result() for x in range(3)])
    print(Path("loads.txt").read_text().split())
