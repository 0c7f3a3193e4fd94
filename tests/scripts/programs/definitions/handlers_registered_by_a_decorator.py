"""A decorator fills a table of handlers, which read a global that main() sets."""

import re
from concurrent.futures import ProcessPoolExecutor

ROUTES = []
greeting = "hello"


def route(pattern):
    def register(handler):
        ROUTES.append((re.compile(pattern, re.IGNORECASE), handler))
        return handler

    return register


@route(r"hi (\w+)")
def greet(name):
    return f"{greeting}, {name}"


route(r"(\d+)\+(\d+)")(lambda a, b: int(a) + int(b))


def dispatch(text):
    for pattern, handler in ROUTES:
        if match := pattern.fullmatch(text):
            return handler(*match.groups())


def main():
    global greeting
    greeting = "hej"
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(dispatch, ["HI you", "2+3", "?"])))


if __name__ == "__main__":
    main()
