"""Enum members carry data through __init__ and __new__."""

from concurrent.futures import ProcessPoolExecutor
from enum import Enum, IntEnum


class Planet(Enum):
    EARTH = (5.97e24, 6.37e6)
    MARS = (6.42e23, 3.39e6)

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius

    @property
    def gravity(self):
        return 6.674e-11 * self.mass / self.radius**2


class Code(IntEnum):
    def __new__(cls, value, phrase):
        member = int.__new__(cls, value)
        member._value_, member.phrase = value, phrase
        return member

    LIGHT = 1, "easy to lift"
    HEAVY = 2, "hard to lift"


def weigh(planet):
    code = Code(2 if planet.gravity > 5 else 1)
    return round(planet.gravity, 1), code, code.phrase


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(weigh, Planet)))
