"""A ConfigParser with defaults at the top is filled in main()."""

import configparser
from concurrent.futures import ProcessPoolExecutor

config = configparser.ConfigParser()
config.read_dict({"tax": {"rate": "0", "country": "none"}})


def gross(net):
    return net * (1 + config.getfloat("tax", "rate")), config["tax"]["country"]


def main():
    config.read_string("[tax]\nrate = 0.25\ncountry = DK")
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(gross, 100).result())


if __name__ == "__main__":
    main()
