"""The top level parses the real command line, which is --limit 3."""

import argparse
from concurrent.futures import ProcessPoolExecutor

parser = argparse.ArgumentParser()
parser.add_argument("--limit", type=int, required=True)
options = parser.parse_args()


def shorten(word):
    return word[: options.limit]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(shorten, ["alphabet", "be"])))
