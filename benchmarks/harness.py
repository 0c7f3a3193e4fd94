"""Measures contenders in turn, round after round, so that drift affects them all alike."""

import gc
import statistics
from dataclasses import dataclass, field

OURS = "glasspool"


@dataclass
class Row:
    """`samples` by contender. `references` are shown beside the pools but are not peers."""

    name: str
    unit: str
    samples: dict = field(default_factory=dict)
    references: tuple = ()

    @property
    def higher_is_better(self):
        return self.unit.endswith("/s")

    def median(self, contender):
        return statistics.median(self.samples[contender])

    def spread(self, contender):
        """Half the interquartile range, as a share of the median."""
        if len(self.samples[contender]) < 2 or not self.median(contender):
            return 0.0
        low, _, high = statistics.quantiles(self.samples[contender], method="inclusive")
        return (high - low) / 2 / abs(self.median(contender))

    def best_peer(self):
        peers = [name for name in self.samples if name != OURS and name not in self.references]
        pick = max if self.higher_is_better else min
        return pick(peers, key=self.median) if peers and OURS in self.samples else None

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


async def compare(name, unit, measures, rounds=7, references=()):
    """`measures` maps each contender to an async function that returns one sample.

    The first round warms up and is not counted. The order rotates from round to round.
    """
    row = Row(name, unit, {contender: [] for contender in measures}, references)
    order = list(measures)
    for number in range(rounds + 1):
        order.append(order.pop(0))
        for contender in order:
            gc.collect()
            gc.freeze()  # Or each collection would walk every library that has been imported.
            sample = await measures[contender]()
            if number:
                row.samples[contender].append(sample)
    print(row, flush=True)
    return row


def printed(*rows):
    print(*rows, sep="\n", flush=True)
    return list(rows)


def check(condition, what):
    if not condition:
        raise AssertionError(f"wrong result from {what}")
