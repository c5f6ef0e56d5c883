"""A product page over SQLite: how many queries reach the database, without and with the cache guard."""

import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import redislock
from redislock.cache import Cache
from redislock.testing import Server

VISITORS = 50


class Shop:
    def __init__(self, path):
        self.path, self.queries = path, []
        self.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, price INTEGER)")
        self.execute("INSERT INTO product VALUES (10001, 'Kettle', 30)")

    def execute(self, sql, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(sql, values).fetchone()

    def product(self, product_id):
        self.queries.append(product_id)
        time.sleep(0.1)  # as a busy database would take
        row = self.execute("SELECT name, price FROM product WHERE id = ?", product_id)
        return row and {"name": row[0], "price": row[1]}


def rush(title, shop, page, product_id):
    shop.queries.clear()
    with ThreadPoolExecutor(VISITORS) as visitors:
        seen = {str(product) for product in visitors.map(page, [product_id] * VISITORS)}
    print(f"{title}: {VISITORS} visitors saw {' or '.join(seen)}; queries: {len(shop.queries)}")


def main():
    with tempfile.TemporaryDirectory() as folder, Server() as server, redislock.Client(server.url) as client:
        shop, cache = Shop(f"{folder}/shop.db"), Cache(client)
        page = cache.cached("product:{product_id}", ttl=600)(shop.product)

        rush("Without the guard", shop, shop.product, 10001)
        rush("With the guard, cold", shop, page, 10001)
        rush("With the guard, warm", shop, page, 10001)
        cache.write("product:10001", lambda: shop.execute("UPDATE product SET price = 25 WHERE id = 10001"))
        rush("After a price change", shop, page, 10001)
        rush("No such product", shop, page, 404)


if __name__ == "__main__":
    main()
