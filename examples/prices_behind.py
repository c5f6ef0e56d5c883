"""Prices that change often: readers see each change at once, and SQLite gets a few batches."""

import sqlite3

import redislock
from redislock.cache import Cache
from redislock.jobs import WriteBehind
from redislock.testing import Server

# The version stops a worker that was paused past its lease from undoing a newer save.
SAVE = """
INSERT INTO price VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE
SET cents = excluded.cents, version = excluded.version WHERE excluded.version >= version
"""


def main():
    database = sqlite3.connect(":memory:")
    database.execute(
        "CREATE TABLE price (key TEXT PRIMARY KEY, cents INTEGER CHECK (cents > 0), version INTEGER)"
    )

    def save_many(rows):
        with database:
            database.executemany(SAVE, [(key, cents, rows.versions[key]) for key, cents in rows.items()])
        print(f"saved {len(rows)} in one transaction")

    def load(key):
        return dict(database.execute("SELECT key, cents FROM price")).get(key)

    def show(key):
        print(
            f"{key}: readers see {cache.get_or_load(key, lambda: load(key), ttl=600)}, SQLite has {load(key)}"
        )

    with Server() as server, redislock.Client(server.url) as client:
        cache = Cache(client)
        prices = WriteBehind(cache, "prices", save_many, delay=1)
        for change in range(300):
            prices.set(f"price:{change % 3}", 1000 + change, ttl=600)
        show("price:2")
        prices.flush()  # a real worker calls run()
        show("price:2")

        prices.set("price:0", -5, ttl=600)
        prices.set("price:1", 2500, ttl=600)
        try:
            prices.flush()
        except sqlite3.IntegrityError:
            print("the bad price is kept, to be tried again or replaced")
        show("price:1")


if __name__ == "__main__":
    main()
