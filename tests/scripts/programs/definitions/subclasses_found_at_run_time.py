"""A task finds its rules with __subclasses__(), so it never names them."""

from concurrent.futures import ProcessPoolExecutor


class Rule:
    pass


class NotEmpty(Rule):
    def passes(self, text):
        return bool(text)


class Short(Rule):
    def passes(self, text):
        return len(text) < 5


def broken_rules(text):
    return sorted(rule.__name__ for rule in Rule.__subclasses__() if not rule().passes(text))


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(broken_rules, ["", "fine", "too long"])))
