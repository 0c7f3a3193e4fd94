"""`Profile`: where tasks spent their time, and the files that show it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from .._lazy import public

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>glasspool profile</title>
<body style="font: 14px system-ui, sans-serif; margin: 16px">
<h1 style="font-size: 18px">Where tasks spent their time, over {seconds:.3g} s</h1>
<div id="graph"></div>
<script type="application/json" id="folded">{folded}</script>
<script>{script}</script>
<script>
drawFlameGraph(
  document.getElementById("graph"), JSON.parse(document.getElementById("folded").textContent));
</script>
</html>
"""


@public
@dataclass(frozen=True)
class Profile:
    """Where a pool's tasks spent their time, from `Pool.profile`.

    Attributes:
        stacks: The seconds spent in each stack, summed over all workers. A stack is the task's
            name, and then `function (file:line)` for each call, outermost first.
        seconds: How long the pool was sampled.
    """

    stacks: Mapping[tuple[str, ...], float] = field(repr=False)
    seconds: float

    def folded(self) -> str:
        """A line for each stack: its parts joined by `;`, a space, and its whole milliseconds."""
        return "".join(f"{';'.join(stack)} {time}\n" for stack, time in self._milliseconds())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, of the kind that its suffix names.

        `.html` is a flame graph that needs no other file, `.json` is for speedscope, and `.txt`
        or `.folded` is `folded()`. Any other suffix raises `ValueError`.
        """
        self.check_suffix(path)
        text = _FORMATS[_suffix(path)](self)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    @staticmethod
    def check_suffix(path: str | os.PathLike[str]) -> None:
        """Raise the `ValueError` that `save` would, before any time is spent on a profile."""
        if _suffix(path) not in _FORMATS:
            raise ValueError(
                f"Cannot save a profile as {os.fspath(path)!r}. End the name with .html for a "
                "flame graph, .json for speedscope, or .txt or .folded for folded stacks."
            )

    def _milliseconds(self) -> list[tuple[tuple[str, ...], int]]:
        totals: Counter[tuple[str, ...]] = Counter()
        for stack, seconds in self.stacks.items():
            totals[tuple(map(_one_part, stack))] += round(seconds * 1000)
        return sorted((+totals).items())

    def _speedscope(self) -> str:
        import json

        rows = self._milliseconds()
        numbers: dict[str, int] = {}
        samples = [[numbers.setdefault(part, len(numbers)) for part in stack] for stack, _ in rows]
        weights = [time for _, time in rows]
        profile = {
            "type": "sampled",
            "name": "glasspool",
            "unit": "milliseconds",
            "startValue": 0,
            "endValue": sum(weights),
            "samples": samples,
            "weights": weights,
        }
        return json.dumps(
            {
                "$schema": "https://www.speedscope.app/file-format-schema.json",
                "shared": {"frames": [{"name": name} for name in numbers]},
                "profiles": [profile],
            }
        )

    def _page(self) -> str:
        import json
        from importlib.resources import files

        script = files("glasspool").joinpath("flame_graph.js").read_text("utf-8")
        # With no "<", no name can end the script element.
        folded = json.dumps(self.folded()).replace("<", "\\u003c")
        return _PAGE.format(seconds=self.seconds, folded=folded, script=script)


_FORMATS = {
    ".html": Profile._page,
    ".json": Profile._speedscope,
    ".txt": Profile.folded,
    ".folded": Profile.folded,
}


def _suffix(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(path)[1].lower()


def _one_part(name: str) -> str:
    """Replace what would split a folded line, or act on a terminal."""
    if not name.isprintable():
        name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)
    return name.replace(";", ",")
