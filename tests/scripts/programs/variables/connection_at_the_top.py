"""A connection that is opened at the top cannot cross, so each worker needs its own."""

# Unguarded, it fails with: 'db'

import sqlite3
from concurrent.futures import ProcessPoolExecutor

db = sqlite3.connect(":memory:", check_same_thread=False)
db.executescript("create table words (word); insert into words values ('tea'), ('ham')")


def known(word):
    return bool(db.execute("select 1 from words where word = ?", (word,)).fetchone())


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        print(list(executor.map(known, ["tea", "egg"])))
