import asyncio

from redislock import lock

inside = 0


async def application(scope, _receive, send):
    global inside
    async with lock("stock", ttl=1.5, timeout=10) as lease:
        inside += 1
        await asyncio.sleep(float(scope["path"].strip("/")))
        answer = f"{inside} {lease.fence} {type(asyncio.get_running_loop()).__module__}"
        inside -= 1
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": answer.encode()})
