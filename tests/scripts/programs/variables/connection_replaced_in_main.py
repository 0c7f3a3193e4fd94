"""main() replaces the connection from the top, so a worker's own would be the wrong database."""

# It fails with: 'db'

import sqlite3
from concurrent.futures import ProcessPoolExecutor

db = sqlite3.connect(":memory:")


def tables():
    return db.execute("select name from sqlite_master").fetchall()


def main():
    global db
    db = sqlite3.connect("real.db")
    db.execute("create table orders (id)")
    with ProcessPoolExecutor(1) as executor:
        print(executor.submit(tables).result())


if __name__ == "__main__":
    main()
