import os

from redislock import Client

with Client(os.environ["REDISLOCK_URL"]) as client, client.lock("a") as lease:
    print(lease.held, len(client.inspect("a").holders))
