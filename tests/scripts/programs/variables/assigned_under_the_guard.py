"""Data is loaded under the guard, and one default is overridden there."""

from concurrent.futures import ProcessPoolExecutor

THRESHOLD = 0


def above(key):
    return [value for value in readings[key] if value > THRESHOLD]


if __name__ == "__main__":
    readings = {"north": [1, 5, 9], "south": [4, 6]}
    THRESHOLD = 4
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(above, readings)))
