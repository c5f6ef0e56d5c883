"""Values and filters that a snapshot has brought back count as absent: they may have missed changes."""

from ..locks.keys import Keyspace
from ..runtime import Steps, now
from ..transport import LOCAL, RAW, Failure, Request, Run, Transport
from ..transport.resp import PING
from . import protocol

SWEEP_FOR = 0.25  # in one read, which then goes to the database
PREPARE_FOR = 5.0


def swept_run(transport: Transport, keyspace: Keyspace, slot: int) -> Run | None:
    """A reply from that slot can be used if this is the same run before the request and after."""
    shard = transport.shard(slot)
    return shard.run if shard and keyspace.prefix in shard.run.swept else None


def _sweep(transport: Transport, keyspace: Keyspace, slot: int, limit: float) -> Steps[Failure | None]:
    """For a server that has just answered."""
    shard, cursor, deadline = transport.shard(slot), b"0", now() + limit
    run = shard.run if shard else None
    while shard and run and keyspace.prefix not in run.swept and shard.run is run:
        if run.id and not run.is_throwaway:
            if cursor != b"0" and now() > deadline:
                return Failure(LOCAL, "it has restarted from a snapshot, whose values are being removed")
            reply = yield from transport.request(
                protocol.sweep(keyspace, shard.any_slot() or 0, run, cursor), 0
            )
            if isinstance(reply, Failure):
                return reply
            cursor = reply
        if cursor == b"done" or not run.id or run.is_throwaway:
            run.swept.add(keyspace.prefix)
    return None


def prepare(
    transport: Transport, keyspace: Keyspace, slot: int, limit: float = PREPARE_FOR
) -> Steps[Failure | None]:
    """Makes `swept_run` known, for a server that may not have been asked anything yet."""
    if swept_run(transport, keyspace, slot):
        return None
    reply = yield from transport.request(Request(RAW, slot, PING), 0)
    return reply if isinstance(reply, Failure) else (yield from _sweep(transport, keyspace, slot, limit))


def prepare_to_read(transport: Transport, keyspace: Keyspace, slot: int) -> Steps[Failure | None]:
    """It sweeps only briefly, and also checks that the server is still the primary."""
    failure = yield from prepare(transport, keyspace, slot, SWEEP_FOR)
    if not failure and (shard := transport.shard(slot)) and shard.unverified:
        failure = yield from shard.verify()
    return failure
