"""Writes measured rows into docs/benchmarks.md, and draws its chart."""

import re
from pathlib import Path

from .harness import OURS

DOCS = Path(__file__).resolve().parents[1] / "docs"
PEERS = ("anyio", "mp.Pool", "ProcessPoolExecutor", "pebble", "loky")
CHARTED = (
    "Tiny tasks, 16 callers",
    "Tiny tasks, 256 callers",
    "Round trip, one caller",
    "bytes, 64 KiB",
    "bytes, 1 MiB",
    "bytes, 64 MiB",
    "NumPy array, 32 MiB",
    "Longest loop stall, 128 MiB",
    "Crash to next result",
    "Kill to next result",
    "Crash, against building a new executor",
    "Hashing, 1 ms each",
    "Hashing, 50 ms each",
    "Executor.submit, tiny tasks",
    "map, chunks of 1",
    "stream",
)


def table(rows):
    columns = [name for name in (OURS, *PEERS) if any(name in row.samples for row in rows)]
    compared = any(row.best_peer() for row in rows)
    lines = [["Measure", "Unit", *["Lead"] * compared, *columns, "Also"]]
    for row in rows:
        lead = f"**{row.ratio():.{0 if row.ratio() >= 100 else 2}f}x**" if row.best_peer() else ""
        cells = [row.cell(name) if name in row.samples else "" for name in columns]
        others = "; ".join(f"{n}: {row.cell(n)}" for n in row.samples if n not in columns)
        lines.append([row.name, row.unit, *[lead] * compared, *cells, others])
    if not any(line[-1] for line in lines[1:]):
        lines = [line[:-1] for line in lines]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write(groups):
    page = DOCS / "benchmarks.md"
    text = page.read_text()
    for name, rows in groups.items():
        block = f"<!-- {name} -->\n{table(rows)}\n<!-- end -->"
        text = re.sub(f"<!-- {name} -->.*?<!-- end -->", block, text, flags=re.DOTALL)
    page.write_text(text)
    leads = dict(re.findall(r"^\| (.+?) \| \S+ \| \*\*([\d.]+)x", text, re.MULTILINE))
    chart({name: float(leads[name]) for name in CHARTED if name in leads})


def chart(leads):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7ab0" if lead >= 1 else "#c8553d" for lead in leads.values()]
    bars = axes.barh(list(leads), [lead - 1 for lead in leads.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{lead:.1f}x" for lead in leads.values()], padding=3)
    axes.set(xscale="log", xlabel="Lead over the best peer of each row (1 is a tie)")
    axes.set_xlim(min(0.7, 0.5 * min(leads.values())), 2 * max(leads.values()))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "benchmarks.png", dpi=100)
