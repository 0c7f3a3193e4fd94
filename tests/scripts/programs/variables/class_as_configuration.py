"""A class's attributes are the configuration, and main() overrides some."""

from concurrent.futures import ProcessPoolExecutor


class Config:
    epochs = 1
    layers = [8]

    class Optimiser:
        rate = 0.1

    @classmethod
    def describe(cls):
        return cls.epochs, cls.layers, cls.Optimiser.rate, getattr(cls, "device", "cpu")


class Small(Config):
    layers = [2]


def train(small):
    return (Small if small else Config).describe()


def main():
    Config.epochs = 5
    Config.layers.append(16)
    Config.Optimiser.rate = 0.01
    Config.device = "gpu"
    with ProcessPoolExecutor(1) as executor:
        for result in executor.map(train, [False, True]):
            print(result)


if __name__ == "__main__":
    main()
