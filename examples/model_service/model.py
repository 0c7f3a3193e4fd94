"""Only workers import this module, so heavy libraries and weights belong here."""

import difflib
import sys

from glasspool import register, worker_state


class Speller:
    """A small model: it corrects the names of the standard library's modules."""

    def __init__(self) -> None:
        self._words = sorted(name for name in sys.stdlib_module_names if name[0] != "_")

    def nearest(self, word: str, count: int) -> list[str]:
        return difflib.get_close_matches(word, self._words, count)


@register
def load() -> Speller:
    print("Loading the model")
    return Speller()


@register
def suggest(word: str, count: int) -> list[str]:
    speller: Speller = worker_state()
    return speller.nearest(word, count)
