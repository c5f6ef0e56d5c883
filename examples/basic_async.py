"""Tasks take turns at one lock, and a holder that loses its lock is stopped."""

import asyncio

from redislock import AsyncClient, LockLost
from redislock.testing import Server


async def take_turns(client: AsyncClient) -> None:
    balance = 0

    async def deposit() -> None:
        nonlocal balance
        async with client.lock("account:7"):
            seen = balance
            await asyncio.sleep(0.001)  # without the lock, every task would see 0
            balance = seen + 1

    await asyncio.gather(*(deposit() for _ in range(100)))
    print(f"100 deposits made {balance}")


async def lose_the_lock(client: AsyncClient) -> None:
    try:
        async with client.lock("import", ttl=5):
            await client.force_release("import")  # as an operator would, from anywhere
            await asyncio.sleep(3600)  # cancelled by the loss
    except LockLost as error:
        print(f"stopped: {error}")


async def main(url: str) -> None:
    async with AsyncClient(url) as client:
        await take_turns(client)
        await lose_the_lock(client)


with Server() as server:
    asyncio.run(main(server.url))
