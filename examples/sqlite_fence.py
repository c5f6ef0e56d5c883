"""A database refuses the write of a holder that stalled past its lease.

Every grant has a higher fence than the last. A holder stamps the row with its fence as it reads, and
writes only if that stamp is still there.
"""

import asyncio
import sqlite3
from threading import Thread

from redislock import AsyncClient, Client, LockLost
from redislock.testing import Server

db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
db.execute("CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER, fence INTEGER)")
db.execute("INSERT INTO account VALUES (7, 100, 0)")


def read(fence: int) -> int:
    # Stamping only at the write would let a stalled holder in between our read and our write.
    db.execute("UPDATE account SET fence = max(fence, ?) WHERE id = 7", (fence,))
    return db.execute("SELECT balance FROM account WHERE id = 7").fetchone()[0]


def write(balance: int, fence: int) -> None:
    changed = db.execute("UPDATE account SET balance = ? WHERE id = 7 AND fence = ?", (balance, fence))
    print(f"fence {fence} writes {balance}: {'accepted' if changed.rowcount else 'refused'}")


def deposit(url: str) -> None:
    with Client(url) as client, client.lock("account:7") as lease:
        write(read(lease.fence) + 50, lease.fence)


async def stalling_withdrawal(url: str) -> None:
    async with AsyncClient(url) as client, client.lock("account:7", ttl=1) as lease:
        balance = read(lease.fence)
        rival = Thread(target=deposit, args=(url,))
        rival.start()
        rival.join()  # the stall: a blocking call stops the event loop, and with it the renewals
        write(balance - 30, lease.fence)  # this would wipe out the deposit


with Server() as server:
    try:
        asyncio.run(stalling_withdrawal(server.url))
    except LockLost:
        print("the stalled holder got LockLost")
print(f"balance: {db.execute('SELECT balance FROM account').fetchone()[0]}")
