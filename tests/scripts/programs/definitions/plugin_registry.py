"""Subclasses register themselves, and one more is added under the guard."""

from abc import ABC, abstractmethod
from concurrent.futures import ProcessPoolExecutor


class Codec(ABC):
    registry = {}

    def __init_subclass__(cls, name, **options):
        super().__init_subclass__(**options)
        assert name not in cls.registry, f"{name} is registered twice"
        cls.registry[name] = cls

    @abstractmethod
    def encode(self, text): ...


class Upper(Codec, name="upper"):
    def encode(self, text):
        return text.upper()


def encode(name):
    return Codec.registry[name]().encode("abc"), sorted(Codec.registry)


if __name__ == "__main__":

    class Backwards(Codec, name="backwards"):
        def encode(self, text):
            return text[::-1]

    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(encode, ["upper", "backwards"])))
