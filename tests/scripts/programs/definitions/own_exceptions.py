"""The script's exceptions are caught by class in the parent."""

from concurrent.futures import ProcessPoolExecutor


class ImporterError(Exception):
    exit_code = 1


class BadRowError(ImporterError):
    exit_code = 2


def parse(row):
    try:
        return int(row)
    except ValueError as error:
        raise BadRowError(row) from error


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for row in ("1", "x"):
            try:
                print(executor.submit(parse, row).result())
            except ImporterError as error:
                print(type(error) is BadRowError, error.args, error.exit_code)
