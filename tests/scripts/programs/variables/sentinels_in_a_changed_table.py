"""A table that holds a sentinel is edited between calls."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor

UNSET = object()
options = {"colour": UNSET, "size": UNSET}


def chosen():
    return sorted(name for name, value in options.items() if value is not UNSET)


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(chosen).result())
        options["size"] = 3
        print(executor.submit(chosen).result())
