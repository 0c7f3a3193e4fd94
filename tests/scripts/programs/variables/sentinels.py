"""Sentinel objects are compared with `is`, in globals, defaults and containers."""

from concurrent.futures import ProcessPoolExecutor

MISSING = object()
DELETED = object()
TABLE = {"a": 1, "b": DELETED}


def look_up(key, default=MISSING):
    value = TABLE.get(key, default)
    if value is MISSING:
        return "missing"
    return "deleted" if value is DELETED else value


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(look_up, "abc")))
        print(executor.submit(look_up, "c", None).result())
