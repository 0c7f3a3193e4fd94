"""Nested settings are edited between rounds."""

# Fork and spawn are both wrong: they keep the first value.

from concurrent.futures import ProcessPoolExecutor

SETTINGS = {"filters": {"blocked": ["spam"]}, "upper": False}
seen = set()


def clean(words):
    kept = [w for w in words if w not in SETTINGS["filters"]["blocked"] and w not in seen]
    return [w.upper() for w in kept] if SETTINGS["upper"] else kept


def main():
    words = ["spam", "eggs", "ham", "tea"]
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(clean, words).result())
        SETTINGS["filters"]["blocked"].append("ham")
        print(executor.submit(clean, words).result())
        SETTINGS["upper"] = True
        seen.add("tea")
        print(executor.submit(clean, words).result())
        seen.clear()
        print(executor.submit(clean, words).result())


if __name__ == "__main__":
    main()
