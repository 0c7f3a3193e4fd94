"""A metaclass keeps one instance, which main() configures."""

from concurrent.futures import ProcessPoolExecutor


class Singleton(type):
    _instances = {}

    def __call__(cls):
        if cls not in cls._instances:
            cls._instances[cls] = super().__call__()
        return cls._instances[cls]


class Settings(metaclass=Singleton):
    def __init__(self):
        self.language = "en"


def language():
    return Settings().language, Settings() is Settings()


def main():
    Settings().language = "fr"
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(language).result())


if __name__ == "__main__":
    main()
