"""Reads glasspool's metrics from a registry or from the text of a scrape."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, families):
        self.samples = [sample for family in families for sample in family.samples]

    @classmethod
    def of_text(cls, text):
        return cls(text_string_to_metric_families(text))

    def find(self, name, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"glasspool_{name}" and labels.items() <= sample.labels.items()
        ]

    def __call__(self, name, **labels):
        """The sum of the matching series, which must exist."""
        found = self.find(name, **labels)
        assert found, f"no series {name} {labels}"
        return sum(sample.value for sample in found)

    def by(self, label, name, **labels):
        """The sum for each value of the label."""
        values = {sample.labels[label] for sample in self.find(name, **labels)}
        return {value: self(name, **labels, **{label: value}) for value in values}
