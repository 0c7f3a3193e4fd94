"""The initializer opens each worker's connection, and the parent has its own in the same name."""

import sqlite3
from concurrent.futures import ProcessPoolExecutor

db = None


def connect(path):
    global db
    db = sqlite3.connect(path)


def init_worker(path):
    connect(path)


def price(name):
    return db.execute("select price from items where name = ?", (name,)).fetchone()[0]


if __name__ == "__main__":
    connect("shop.db")
    db.executescript("create table items (name, price); insert into items values ('tea', 3)")
    with ProcessPoolExecutor(1, initializer=init_worker, initargs=("shop.db",)) as executor:
        print(list(executor.map(price, ["tea", "tea"])))
