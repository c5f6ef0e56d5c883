"""A sync queue or write-behind that looks like its async twin."""

from .world import Awaited


class _Block:
    def __init__(self, taking):
        self.taking = taking

    async def __aenter__(self):
        job = self.taking.__enter__()
        job.lease = Awaited(job.lease)
        return job

    async def __aexit__(self, *exception):
        return self.taking.__exit__(*exception)


class _Twin(Awaited):
    def take(self, *args, **options):
        return _Block(self.real.take(*args, **options))

    def __getattr__(self, name):
        async def call(*args, **options):
            return getattr(self.real, name)(*args, **options)

        return call


def twin(world, thing):
    return thing if world.is_async else _Twin(thing)
