import pytest

from redislock import LockTimeout
from redislock.jobs import AsyncQueue, Queue

from ..support.jobs import twin
from ..support.world import real


@pytest.fixture
def queues(world):
    def make(source=None, name="orders", client=None, **options):
        kind = AsyncQueue if world.is_async else Queue
        return twin(world, kind(real(client or world.client(source)), name, **options))

    return make


@pytest.fixture
def queue(queues):
    return queues()


async def next_value(queue, timeout=5):
    async with queue.take(timeout) as job:
        return job.value


async def fail_next(queue, error=None):
    with pytest.raises(KeyError):
        async with queue.take(5) as job:
            raise error or KeyError("no such order")
    return job


async def is_idle(queue):
    try:
        await next_value(queue, 0)
    except LockTimeout:
        return True
    return False
