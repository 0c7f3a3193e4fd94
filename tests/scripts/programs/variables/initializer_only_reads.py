"""The initializer warms up a settings object, which the parent edits later."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property


@dataclass
class Settings:
    factor: int = 2

    @cached_property
    def url(self):
        return "sqlite://"


settings = Settings()


def warm_up():
    assert settings.url


def scale(x):
    return x * settings.factor


if __name__ == "__main__":
    with ProcessPoolExecutor(1, initializer=warm_up) as executor:
        print(executor.submit(scale, 10).result())
        settings.factor = 3
        print(executor.submit(scale, 10).result())
