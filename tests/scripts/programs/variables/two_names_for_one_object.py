"""One list has two names and is also inside a dict."""

from concurrent.futures import ProcessPoolExecutor

errors = []
problems = errors
REPORT = {"errors": errors}


def validate(n):
    if n < 0:
        errors.append(n)


def summary():
    return list(problems), list(REPORT["errors"]), problems is REPORT["errors"]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        list(executor.map(validate, [1, -2, -3]))
        print(executor.submit(summary).result())
