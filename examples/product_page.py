"""A shop's pages over SQLite: how many queries reach the database, without and with the cache guard."""

import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

import redislock
from redislock.cache import Cache
from redislock.testing import Server

VISITORS = 50


@dataclass
class Product:  # a pydantic model or an attrs class works too
    id: int
    name: str
    price: Decimal

    def __str__(self):
        return f"{self.name} at {self.price}"


class Database:
    def __init__(self, path):
        self.path, self.queries = path, []
        self.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER)")
        self.execute("INSERT INTO product VALUES (1, 'Kettle', 3000), (2, 'Pan', 4000), (3, 'Whisk', 500)")

    def execute(self, sql, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(sql, values).fetchall()

    def products(self, ids):
        self.queries.append(ids)
        time.sleep(0.1)  # as a busy database would take
        rows = self.execute(f"SELECT * FROM product WHERE id IN ({', '.join('?' * len(ids))})", *ids)
        return {id: Product(id, name, Decimal(cents).scaleb(-2)) for id, name, cents in rows}


def visit(database, cache):
    @cache.cached("product:{id}", ttl=600, tags=["category:{category}"])
    def product_page(category: str, id: int) -> Product | None:  # the annotation says what to decode
        return database.products([id]).get(id)

    def load_many(keys):
        products = database.products([int(key.removeprefix("product:")) for key in keys])
        return {f"product:{id}": product for id, product in products.items()}

    def list_page(category, ids):
        """It shares its entries with the product page, and loads the missing ones in one query."""
        keys = [f"product:{id}" for id in ids]
        products = cache.get_many(keys, load_many, ttl=600, type=Product, tags=[f"category:{category}"])
        return ", ".join(map(str, products.values()))

    def rush(title, page, *arguments):
        database.queries.clear()
        with ThreadPoolExecutor(VISITORS) as visitors:
            seen = set(visitors.map(lambda _: str(page(*arguments)), range(VISITORS)))
        print(f"{title}: {VISITORS} visitors saw {' or '.join(seen)}; queries: {len(database.queries)}")

    rush("Without the guard", lambda: database.products([1])[1])
    rush("With the guard, cold", product_page, "kitchen", 1)
    rush("With the guard, warm", product_page, "kitchen", 1)
    rush("No such product", product_page, "kitchen", 404)

    database.execute("UPDATE product SET cents = 2500 WHERE id = 1")
    product_page.invalidate(id=1)  # after the commit
    rush("After a price change", product_page, "kitchen", 1)

    rush("The list page, cold", list_page, "kitchen", [1, 2, 3])
    rush("The list page, warm", list_page, "kitchen", [1, 2, 3])

    database.execute("UPDATE product SET cents = cents / 2")
    cache.invalidate_tag("category:kitchen")  # one command, however many products it has
    rush("After a sale on the category", list_page, "kitchen", [1, 2, 3])
    rush("A product from that list", product_page, "kitchen", 2)


def main():
    with tempfile.TemporaryDirectory() as folder, Server() as server, redislock.Client(server.url) as client:
        visit(Database(f"{folder}/shop.db"), Cache(client))


if __name__ == "__main__":
    main()
