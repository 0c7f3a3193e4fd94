"""Turns answers into text for a terminal. All that a program has said passes through `plain`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ... import Profile
from .._shared import labels_text

Json = dict[str, Any]
Row = Sequence[str]

TASK_COLUMNS = "TASK", "POOL", "STATE", "WORKER", "AGE", "PROGRESS", "NAME", "LABELS"
_HOTTEST = 15
# By its path alone, since the program may run on another Python than this command does.
_STANDARD_LIBRARY = re.compile(r"\(<frozen |/lib(64)?/python3\.\d+t?/(?!(site|dist)-packages/)")


def plain(value: object) -> str:
    """Control characters become escapes, so that a name cannot act on the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.rstrip("\n").split("\n")))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def _progress(progress: Json | None) -> str:
    if progress is None:
        return "-"
    parts = (part for part in (progress["done"], progress["total"]) if part is not None)
    return "/".join(f"{part:.4g}" if isinstance(part, float) else str(part) for part in parts)


def task_rows(pools: Iterable[Json]) -> list[Row]:
    """Running tasks first, and then the oldest first."""
    tasks = [(pool, task) for pool in pools for task in pool["tasks"]]
    tasks.sort(key=lambda pair: (pair[1]["state"] != "running", -pair[1]["age"]))
    return [
        (
            f"{pool['pid']}:{task['id']}",
            pool["pool"],
            task["state"],
            "-" if task["worker"] is None else str(task["worker"]),
            duration(task["age"]),
            _progress(task["progress"]),
            task["name"],
            labels_text(task["labels"]),
        )
        for pool, task in tasks
    ]


def table(rows: Iterable[Row]) -> str:
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def pool_title(pool: Json) -> str:
    return plain(f"pool {pool['pool']} of process {pool['pid']} ({pool['program']})")


def blocking_line(pool: Json) -> str | None:
    places = [line for line in (pool["loop_stack"] or "").split("\n") if line.startswith("  File")]
    return plain(places[-1].strip()) if places else None


def blocked_loop(pool: Json) -> str:
    """One line, for a pool whose event loop is blocked."""
    where = f", at {line}" if (line := blocking_line(pool)) else ""
    return f"The event loop of {pool_title(pool)} is blocked{where}. Its figures may be old."


def stacks(pool: Json) -> str:
    parts = []
    if pool["loop_blocked"]:
        parts.append(f"The event loop of {pool_title(pool)} is blocked:")
        parts.append(plain_lines(pool["loop_stack"] or "  Its stack cannot be read."))
    for task in pool["tasks"]:
        title = f"Task {pool['pid']}:{task['id']} {task['name']} {labels_text(task['labels'])}"
        where = f"worker {task['worker']} of {pool_title(pool)}"
        parts.append(plain(f"{title.rstrip()}, for {duration(task['running_for'])} on {where}:"))
        why = "the event loop is blocked" if pool["loop_blocked"] else "it is in no Python code"
        parts.append(plain_lines(task["stack"] or f"  No stack: {why}."))
    return "\n".join(parts) or f"No task is running in {pool_title(pool)}."


def _line(calls: Sequence[str]) -> str:
    """The innermost line, and, if that is in the standard library, the line that led there."""
    if not calls:
        return "(no Python code)"
    own = next((call for call in reversed(calls) if not _STANDARD_LIBRARY.search(call)), calls[-1])
    return own if own == calls[-1] else f"{own} > {calls[-1]}"


def hottest_lines(profile: Profile) -> str:
    lines: Counter[tuple[str, str]] = Counter()
    for stack, seconds in profile.stacks.items():
        lines[stack[0], _line(stack[1:])] += round(seconds * 1000)
    if not (total := lines.total()):
        return "No task ran during the profile."
    rows = [
        (f"{time / total:.1%}", f"{time / 1000:.2f}s", task, line)
        for (task, line), time in lines.most_common(_HOTTEST)
    ]
    return table([("SHARE", "TIME", "NAME", "LINE"), *rows])
