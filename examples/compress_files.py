"""Writes FILE.xz beside each file, with a progress bar. A file that fails does not stop the rest.

python examples/compress_files.py logs/*.log
"""

import argparse
import asyncio
import lzma
import shutil
import sys
from pathlib import Path

from tqdm import tqdm

from glasspool import Pool


def compress(path: Path) -> int:
    """Returns the bytes saved."""
    target = Path(f"{path}.xz")
    with path.open("rb") as source, lzma.open(target, "xb") as output:
        shutil.copyfileobj(source, output)
    return path.stat().st_size - target.stat().st_size


async def main(paths: list[Path]) -> int:
    async with Pool() as pool:
        with tqdm(total=len(paths), unit="file") as bar:
            results = await pool.map(compress, paths, return_exceptions=True, progress=bar.update)
    saved = [result for result in results if isinstance(result, int)]
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, Exception):
            print(f"{path}: {result}", file=sys.stderr)
    print(f"Compressed {len(saved)} of {len(paths)} files, saving {sum(saved)} bytes")
    return 0 if len(saved) == len(paths) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compress files in parallel.")
    parser.add_argument("files", nargs="+", type=Path)
    sys.exit(asyncio.run(main(parser.parse_args().files)))
