"""A folder is added to sys.path before an import, and an optional import is missing."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

vendor = Path(__file__).resolve().parent / "vendor"
vendor.mkdir(exist_ok=True)
(vendor / "units.py").write_text("FOOT = 0.3048\ndef metres(feet): return feet * FOOT\n")
sys.path.insert(0, str(vendor))

import units
from units import FOOT, metres

try:
    import a_faster_json as json
except ImportError:
    import json


def convert(feet):
    return json.dumps([metres(feet), units.metres(1), FOOT])


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(convert, 10).result())
