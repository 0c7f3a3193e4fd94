"""`python -m benchmarks.faults [--write]` prints a Markdown table of what was observed."""

import argparse
import asyncio
import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import psutil

from .peers import PEERS
from .scenarios import SCENARIOS, orphans, survivors

ROOT = Path(__file__).resolve().parents[2]
DEADLINE = 40
AT_ONCE = 3  # Scenarios mostly wait.


@contextlib.contextmanager
def session(scenario, peer, folder):
    with open(folder / "stderr", "w") as stderr:
        child = psutil.Popen(
            [sys.executable, "-m", "benchmarks.faults.child", scenario, peer],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=stderr,
            stderr=stderr,
            start_new_session=True,
        )
    family = []
    try:
        yield child, family
    finally:
        # The child is reaped last, so its id cannot come to name another group.
        family += child.children(recursive=True)
        child.kill()
        # Resource trackers ignore SIGTERM, and remove their semaphores once the rest have gone.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, number)
            left = asyncio.run(survivors(family, 2))
        for process in left:
            process.kill()
        child.wait()


def observe(scenario, peer):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with session(scenario, peer, folder) as (child, family):
            deadline = time.monotonic() + DEADLINE
            while not (folder / "seen").exists():
                if child.status() == psutil.STATUS_ZOMBIE or time.monotonic() > deadline:
                    output = (folder / "stderr").read_text()[-2000:]
                    raise SystemExit(f"{scenario} on {peer} gave no observation:\n{output}")
                time.sleep(0.05)
            seen = json.loads((folder / "seen").read_text())
            if scenario == "parent_kill":
                family += child.children(recursive=True)
                workers = [psutil.Process(pid) for pid in seen]
                child.kill()
                seen = asyncio.run(orphans(workers))
    return "; ".join(seen)


def report():
    rows = [["Fault", *PEERS], ["---"] * (1 + len(PEERS))]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for name, scenario in SCENARIOS.items():
            rows.append([scenario.__doc__, *threads.map(observe, [name] * len(PEERS), PEERS)])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    versions = ", ".join(f"{n} {version(n)}" for n in ("glasspool", "pebble", "loky", "anyio"))
    return f"{table}\n\n{platform.system()}, Python {platform.python_version()}, {versions}."


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults")
    parser.add_argument("--write", action="store_true", help="update docs/guarantees.md")
    write = parser.parse_args().write
    print(text := report())
    if write:
        page = ROOT / "docs" / "guarantees.md"
        between = re.compile(r"(?<=<!-- faults -->\n).*?(?=<!-- end -->)", re.DOTALL)
        page.write_text(between.sub(f"{text}\n", page.read_text()))


if __name__ == "__main__":
    main()
