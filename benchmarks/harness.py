"""Measures contenders in turn, round after round, so that drift affects them all alike."""

import gc
import statistics
from dataclasses import dataclass, field
from pathlib import Path

OURS = "glasspool"
ROOT = Path(__file__).resolve().parents[1]
SCRIPTS = ROOT / "benchmarks" / "scripts"


@dataclass
class Selection:
    """What the command line asks for. By default, everything."""

    row: str = ""
    peer: str = ""
    rounds: int | None = None

    def has_row(self, name):
        return self.row.lower() in name.lower()

    def has_contender(self, name):
        return name == OURS or self.peer.lower() in name.lower()


selection = Selection()


@dataclass
class Row:
    """`samples` by contender. `references` are shown beside the pools but are not peers.

    A contender named "mp.Pool/spawn" is one setting of the peer "mp.Pool".
    """

    name: str
    unit: str
    samples: dict = field(default_factory=dict)
    references: tuple = ()

    @property
    def higher_is_better(self):
        return self.unit.endswith(("/s", "%"))

    def median(self, contender):
        return statistics.median(self.samples[contender])

    def spread(self, contender):
        """Half the interquartile range, as a share of the median."""
        if len(self.samples[contender]) < 2 or not self.median(contender):
            return 0.0
        low, _, high = statistics.quantiles(self.samples[contender], method="inclusive")
        return (high - low) / 2 / abs(self.median(contender))

    def best(self, contenders):
        return (max if self.higher_is_better else min)(contenders, key=self.median, default=None)

    def best_peer(self):
        peers = [name for name in self.samples if name != OURS and name not in self.references]
        return self.best(peers) if OURS in self.samples else None

    def ratio(self, other=None):
        """Above 1 where glasspool is ahead."""
        ratio = self.median(OURS) / self.median(other or self.best_peer())
        return ratio if self.higher_is_better else 1 / ratio

    def cell(self, contender):
        value = self.median(contender)
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        several = len(self.samples[contender]) > 1
        return f"{number} ±{self.spread(contender):.0%}" if several else number

    def __str__(self):
        cells = "; ".join(f"{name} {self.cell(name)}" for name in self.samples)
        ratio = f" => {self.ratio():.2f}x {self.best_peer()}" if self.best_peer() else ""
        return f"{self.name} ({self.unit}): {cells}{ratio}"


async def take_turns(measures, rounds=7, references=()):
    """Samples by contender. `measures` maps each to an async function that returns one sample.

    The first round warms up and is not counted. The order rotates from round to round.
    """
    order = [
        name
        for name in measures
        if selection.has_contender(name) or name in references or OURS not in measures
    ]
    samples = {contender: [] for contender in order}
    for number in range((selection.rounds or rounds) + 1):
        order.append(order.pop(0))
        for contender in order:
            gc.collect()
            gc.freeze()  # Or each collection would walk every library that has been imported.
            sample = await measures[contender]()
            if number:
                samples[contender].append(sample)
    return samples


async def compare(name, unit, measures, rounds=7, references=()):
    """Measures and prints a row. A row that is not selected comes back without samples."""
    row = Row(name, unit, references=references)
    if selection.has_row(name):
        row.samples = await take_turns(measures, rounds, references)
        printed(row)
    return row


def printed(*rows):
    print(*rows, sep="\n", flush=True)
    return list(rows)


def check(condition, what):
    if not condition:
        raise AssertionError(f"wrong result from {what}")
