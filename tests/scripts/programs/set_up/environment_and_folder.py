"""main() sets an environment variable and moves to the data folder."""

import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.setdefault("REPORT_UNITS", "metric")
DATA = Path(__file__).resolve().parent / "data"


def read(name):
    return Path(name).read_text(), os.environ["REPORT_UNITS"], os.environ["REPORT_YEAR"]


def main():
    DATA.mkdir()
    (DATA / "a.txt").write_text("12")
    os.chdir(DATA)
    os.environ["REPORT_YEAR"] = "2020"
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(read, "a.txt").result())


if __name__ == "__main__":
    main()
