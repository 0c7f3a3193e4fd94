"""Writes measured rows into docs/benchmarks.md, with its chart and the README's table."""

import os
import platform
import re
from importlib.metadata import version

from .harness import OURS, ROOT

DOCS = ROOT / "docs"
PAGE = DOCS / "benchmarks.md"
PEERS = ("anyio", "mp.Pool", "ProcessPoolExecutor", "pebble", "loky")
# The rows in the chart and in the README.
HEADLINE = (
    "Web service, 1 ms of work a request",
    "Web service, p99",
    "Hashing, 1 ms each",
    "Hashing, 50 ms each",
    "Tiny tasks, 16 callers",
    "Tiny tasks, 256 callers",
    "Round trip, a bare function",
    "Round trip, a script's dataclass",
    "Round trip, a task that raises",
    "Batch of script tasks that read a large global",
    "map, no chunksize, trivial items",
    "map, no chunksize, a list of numbers",
    "map, no chunksize, slow items clustered",
    "bytes, 1 MiB",
    "NumPy array, 32 MiB",
    "Longest loop stall, 64 MiB",
    "Crash, against building a new executor",
    "Crash to next result, pandas preloaded",
    "Whole script, with metrics",
)


def _column(row, contender):
    pool = contender.partition("/")[0]
    return pool if pool in (OURS, *PEERS) and contender not in row.references else "Also"


def _cell(row, column):
    contenders = [name for name in row.samples if _column(row, name) == column]
    if column == "Also" or not contenders:
        return "; ".join(f"{name}: {row.cell(name)}" for name in contenders)
    best = row.best(contenders)
    setting = best.partition("/")[2]
    return f"{row.cell(best)} ({setting})" if setting else row.cell(best)


def _lead(row):
    return f"**{row.ratio():.{0 if row.ratio() >= 100 else 2}f}x**" if row.best_peer() else ""


def _markdown(columns):
    """A table of the columns that are not empty. `columns` maps a heading to its cells."""
    lines = zip(
        *([name, "---", *cells] for name, cells in columns.items() if any(cells)), strict=True
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(rows):
    return _markdown(
        {
            "Measure": [row.name for row in rows],
            "Unit": [row.unit for row in rows],
            "Lead": [_lead(row) for row in rows],
            **{name: [_cell(row, name) for row in rows] for name in (OURS, *PEERS, "Also")},
        }
    )


def _fill(page, marker, content):
    block = re.compile(f"(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    text, found = block.subn(lambda _: f"{content}\n", page.read_text(), count=1)
    if not found:
        raise SystemExit(f"{page} has no <!-- {marker} --> block to fill")
    page.write_text(text)


def write_table(group, rows):
    _fill(PAGE, group, table(rows))


def write_summaries():
    """Reads the leads from the page, so that groups that did not run this time are included."""
    on_page = dict(re.findall(r"^\| (.+?) \| \S+ \| \*\*([\d.]+)x", PAGE.read_text(), re.MULTILINE))
    leads = {name: on_page[name] for name in HEADLINE if name in on_page}
    if missing := [name for name in HEADLINE if name not in leads]:
        print(f"Not measured yet, so left out of the headline: {'; '.join(missing)}")
    headline = {"Measure": list(leads), "Lead": [f"{lead}x" for lead in leads.values()]}
    _fill(ROOT / "README.md", "headline", _markdown(headline))
    _fill(PAGE, "machine", _machine())
    chart({name: float(lead) for name, lead in leads.items()})


def _machine():
    peers = ", ".join(f"{name} {version(name)}" for name in ("anyio", "pebble", "loky"))
    system = f"{os.cpu_count()} {platform.machine()} cores with {platform.system()}"
    return f"Measured on {system}, Python {platform.python_version()}, {peers}."


def chart(leads):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5.5), layout="constrained")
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
