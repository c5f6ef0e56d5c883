"""Two hosts crawl one site into one table that has no unique index, and store each page once.

There is a lock for each page. A host that finds one taken goes on to other pages and comes back.
"""

import sqlite3
import time
from collections import deque
from contextlib import closing
from multiprocessing import Barrier, Process, synchronize
from pathlib import Path

from redislock import Client
from redislock.testing import Server

PAGES = 100
HOSTS = ("host-a", "host-b")


def fetch(page: int) -> str:
    """Stands for the network: every page of this site is a list of links to three others."""
    time.sleep(0.01)
    return " ".join(str(link % PAGES) for link in (page + 1, page * 2, page * 7 + 3))


def stored_or_fetched(db: sqlite3.Connection, page: int, host: str) -> str:
    if row := db.execute("SELECT body FROM pages WHERE page = ?", (page,)).fetchone():
        return row[0]
    body = fetch(page)
    with db:  # commits before the lock is released, so that the next holder sees the row
        db.execute("INSERT INTO pages VALUES (?, ?, ?)", (page, body, host))
    return body


def crawl(url: str, path: Path, host: str, start: synchronize.Barrier) -> None:
    to_visit, seen = deque([0]), {0}
    with Client(url) as client, closing(sqlite3.connect(path, timeout=60)) as db:
        db.execute("PRAGMA synchronous = OFF")
        start.wait()
        while to_visit:
            page = to_visit.popleft()
            lock = client.lock(f"page:{page}", label=host)
            lease = lock.try_acquire() if to_visit else lock.acquire()  # waits only if it has no other work
            if not lease:
                to_visit.append(page)
                continue
            with lease:
                links = set(map(int, stored_or_fetched(db, page, host).split()))
            to_visit.extend(links - seen)
            seen |= links


def main(url: str, path: Path) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE pages (page, body, host)")
    start = Barrier(len(HOSTS))
    hosts = [Process(target=crawl, args=(url, path, host, start)) for host in HOSTS]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join()

    with closing(sqlite3.connect(path)) as db:
        for host, count in db.execute("SELECT host, count(*) FROM pages GROUP BY host"):
            print(f"{host} stored {count} pages")
        rows, pages = db.execute("SELECT count(*), count(DISTINCT page) FROM pages").fetchone()
    print(f"{pages} pages, {rows - pages} duplicates")


if __name__ == "__main__":
    with Server() as server:
        main(server.url, server.directory / "pages.db")
