"""main() parses the command line into a global."""

import argparse
from concurrent.futures import ProcessPoolExecutor

args = None


def resize(width):
    return round(width * args.scale), args.format


def main(argv):
    global args
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--format", default="png")
    args = parser.parse_args(argv)
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(resize, [100, 250])))


if __name__ == "__main__":
    main(["--scale", "0.5"])
