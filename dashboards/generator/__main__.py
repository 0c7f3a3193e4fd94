"""Writes each dashboard as JSON."""

import argparse
from pathlib import Path

from .encode import encode
from .overview import overview
from .tasks import tasks

COMMITTED = Path(__file__).resolve().parents[1] / "grafana" / "dashboards"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dashboards.generator", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=COMMITTED)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for board in (overview(), tasks()):
        (folder / f"{board.uid}.json").write_text(encode(board), encoding="utf-8")


if __name__ == "__main__":
    main()
