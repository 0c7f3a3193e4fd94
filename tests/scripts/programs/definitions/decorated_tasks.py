"""Tasks are wrapped by a retry decorator, a counting closure and a context manager."""

import contextlib
import functools
from concurrent.futures import ProcessPoolExecutor

ATTEMPTS = 1


def retried(function):
    @functools.wraps(function)
    def wrapper(*args):
        for _ in range(ATTEMPTS):
            with contextlib.suppress(ConnectionError):
                return function(*args)
        return "gave up"

    return wrapper


def numbered(function):
    calls = 0

    @functools.wraps(function)
    def wrapper(*args):
        nonlocal calls
        calls += 1
        return function(calls, *args)

    return wrapper


@contextlib.contextmanager
def session():
    yield "page"


@retried
@numbered
def fetch(call, name):
    if call % 3:
        raise ConnectionError
    with session() as page:
        return f"{page} {name} on call {call}"


if __name__ == "__main__":
    ATTEMPTS = 2
    with ProcessPoolExecutor(1) as executor:
        print([executor.submit(fetch, name).result() for name in "abcd"])
