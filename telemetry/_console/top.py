"""`glasspool top`: a screen of pools and their tasks, drawn with rich."""

import contextlib
import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from . import text
from .client import Survey

_POOL_COLUMNS = (
    *("PID", "PROGRAM", "POOL", "STATE", "BUSY", "QUEUED"),
    *("DONE", "FAILED", "REFUSED", "MEMORY"),
)
_SHRINKING = "PROGRAM", "POOL", "NAME", "LABELS"  # In a narrow terminal, only these are cut.


def _table(columns: text.Row, rows: Iterable[text.Row]) -> Table:
    headers = (Column(name, no_wrap=name not in _SHRINKING) for name in columns)
    table = Table(*headers, box=None, header_style="reverse", pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:  # As `Text`, so that rich does not read a name as markup.
        table.add_row(*(Text(text.plain(cell), no_wrap=True) for cell in row))
    return table


def _pool_row(pool: text.Json) -> text.Row:
    return (
        str(pool["pid"]),
        pool["program"],
        pool["pool"],
        "blocked" if pool["loop_blocked"] else "degraded" if pool["dead"] else pool["state"],
        f"{pool['busy']}/{pool['ready']}",
        *(str(pool[count]) for count in ("queued", "completed", "failed", "rejected")),
        f"{pool['memory'] / 2**20:.0f} MiB",
    )


def _screen(survey: Survey) -> RenderableType:
    warnings = [text.plain(problem) for problem in survey.problems]
    warnings += [text.blocked_loop(pool) for pool in survey.pools if pool["loop_blocked"]]
    if not survey.pools:
        return Text("\n".join(warnings))
    return Group(
        _table(_POOL_COLUMNS, map(_pool_row, survey.pools)),
        *(Text(warning, style="bold red") for warning in warnings),
        Text(),
        _table(text.TASK_COLUMNS, text.task_rows(survey.pools)),
    )


def print_once(survey: Survey) -> None:
    Console(width=None if sys.stdout.isatty() else 200).print(_screen(survey))


def show(look: Callable[[], Survey], interval: float) -> None:
    """Until the user presses q."""
    title = Text("glasspool top. Press q to quit.", style="dim")
    with _single_keys() as wait_for_key, Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(Group(title, _screen(look())), refresh=True)
            if b"q" in wait_for_key(interval):
                return


@contextlib.contextmanager
def _single_keys() -> Iterator[Callable[[float], bytes]]:
    def wait_for_key(seconds: float) -> bytes:
        ready, _, _ = select.select([0] if has_keys else [], [], [], seconds)
        return (os.read(0, 64) or b"q") if ready else b""  # Empty if the terminal has gone.

    if not (has_keys := os.isatty(0)):
        yield wait_for_key
        return
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield wait_for_key
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
