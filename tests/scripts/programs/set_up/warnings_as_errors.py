"""One kind of warning is an error, and the script's own kind too."""

import warnings
from concurrent.futures import ProcessPoolExecutor


class DataQualityWarning(UserWarning):
    pass


warnings.simplefilter("error", DataQualityWarning)
warnings.filterwarnings("error", message="old format")


def check(row):
    if row < 0:
        warnings.warn("negative reading", DataQualityWarning, stacklevel=1)
    if row == 0:
        warnings.warn("old format", FutureWarning, stacklevel=1)
    return row


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        for row in (1, -1, 0):
            try:
                print(executor.submit(check, row).result())
            except (DataQualityWarning, FutureWarning) as warning:
                print("refused:", warning)
